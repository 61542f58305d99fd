//! The settings as the command sees them: in its environment, and as reference pages.

use std::env;

use anyhow::Context;
use weft_fi::base::settings::{Setting, Settings, TABLE, Value, WrongValue};

const INTRODUCTION: &str = "\
# Settings

<!-- Generated from src/base/settings/mod.rs by `cargo run -- settings > docs/settings.md`. -->

weft is set through the environment, and needs no setting to run. Values may be in either case, and
an empty one counts as unset. A wrong value is refused with one line that names the variable and what
it accepts. `weft run` and `weft doctor` also point out a misspelt name.

| Variable | Default | What it does | Accepts |
|---|---|---|---|
";

const CONCLUSION: &str = "
## libfabric's own variables

| Variable | Use with weft |
|---|---|
| `FI_PROVIDER=weft` | Chooses weft. `weft run` sets it. |
| `FI_PROVIDER_PATH` | The folder that holds the provider, unless that is libfabric's own. `weft run` sets it. |
| `FI_LOG_LEVEL=info FI_LOG_PROV=weft` | Turns on weft's log, on stderr. |
";

pub fn from_environment() -> Result<Settings, WrongValue> {
    Settings::parse(|row| Some(env::var_os(row.variable())?.to_string_lossy().into_owned()))
}

/// Reads an option as a setting of its type is read.
pub fn parse<T: Value>(text: &str) -> anyhow::Result<T> {
    T::parse(text.trim()).with_context(|| format!("it accepts {}", T::ACCEPTS))
}

/// A complaint for each `FI_WEFT_*` variable in the environment that is not a setting.
pub fn misspelt() -> Vec<String> {
    let known: Vec<_> = TABLE.iter().map(Setting::variable).collect();
    let complain = |name: String| {
        let upper = name.to_uppercase();
        let nearest =
            known.iter().min_by_key(|known| strsim::damerau_levenshtein(known, &upper))?;
        (upper.starts_with("FI_WEFT_") && *nearest != name)
            .then(|| format!("{name} is not a setting and is ignored; the nearest is {nearest}"))
    };
    env::vars_os().filter_map(|(name, _)| complain(name.into_string().ok()?)).collect()
}

/// `docs/settings.md`.
pub fn markdown() -> String {
    let row = |row: &Setting| {
        let default = if row.default.is_empty() { "" } else { &format!("`{}`", row.default) };
        format!("| `{}` | {default} | {} | {} |\n", row.variable(), row.help, row.accepts)
    };
    [INTRODUCTION, &TABLE.iter().map(row).collect::<String>(), CONCLUSION].concat()
}

/// The entries of the man page's ENVIRONMENT section.
pub fn roff() -> String {
    let entry = |row: &Setting| {
        let default =
            if row.default.is_empty() { "" } else { &format!(" Default: {}.", row.default) };
        let text = format!("{} Accepts {}.{default}", row.help, row.accepts).replace('\\', "\\e");
        format!(".TP\n.B {}\n\\&{text}\n", row.variable())
    };
    TABLE.iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_page_is_current() {
        let current = super::markdown() == include_str!("../../../docs/settings.md");
        assert!(current, "regenerate it: cargo run -- settings > docs/settings.md");
    }
}
