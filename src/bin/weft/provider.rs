//! A provider as the command line names it, with the environment that it runs in.

use std::{env, ffi::OsString, fmt, str::FromStr};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::locate;

/// `NAME [VARIABLE=VALUE]...`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    pub name: String,
    variables: Vec<(String, String)>,
}

impl Provider {
    /// Reads a comma list of names, or one name with its variables, whose values may hold commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        if text.contains('=') {
            return Ok(vec![text.parse()?]);
        }
        text.split(',').map(str::parse).collect()
    }

    /// Makes libfabric find and configure this provider in this process.
    ///
    /// # Safety
    /// The process must have one thread, which also means before its first libfabric call.
    pub unsafe fn enter_environment(&self) -> Result<()> {
        let mut variables: Vec<(&str, OsString)> = Vec::new();
        if let Some(library) = locate::own_provider().filter(|_| self.name == "weft") {
            variables.push(("FI_PROVIDER_PATH", locate::provider_path(&library)?));
        }
        variables.extend(self.variables.iter().map(|(name, value)| (&**name, value.into())));
        // SAFETY: no other thread exists to read the environment.
        unsafe {
            // The hints choose the provider; an inherited filter would hide the others.
            env::remove_var("FI_PROVIDER");
            variables.iter().for_each(|(name, value)| env::set_var(name, value));
        }
        Ok(())
    }
}

impl FromStr for Provider {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "a provider is a name and then any VARIABLE=VALUE, with spaces between";
        let mut words = text.split_whitespace();
        let name = words.next().context(FORM)?.to_lowercase();
        ensure!(!name.contains(['=', ',']), "{FORM}; give each such provider its own -p");
        let variable = |word: &str| {
            let (name, value) = word.split_once('=').filter(|(name, _)| !name.is_empty())?;
            Some((name.to_owned(), value.to_owned()))
        };
        Ok(Self { name, variables: words.map(variable).collect::<Option<_>>().context(FORM)? })
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.variables.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn commas_separate_names_but_not_values() {
        assert_eq!(Provider::parse_list("Weft, shm").unwrap().len(), 2);
        let list = Provider::parse_list("weft FI_WEFT_TRANSPORTS=shm,tcp").unwrap();
        assert_eq!(list[0].variables, [("FI_WEFT_TRANSPORTS".into(), "shm,tcp".into())]);
        assert!(Provider::parse_list("shm,weft A=b").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]
        #[test]
        fn what_is_accepted_reads_back_from_its_label(text in "[aB;]{0,2}[ aB=,]{0,8}") {
            for provider in Provider::parse_list(&text).unwrap_or_default() {
                prop_assert_eq!(provider.to_string().parse::<Provider>().unwrap(), provider);
            }
        }
    }
}
