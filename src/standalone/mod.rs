//! libfabric's own entry points, so that the DLL can stand in for `libfabric.dll`.
//!
//! Windows builds of libfabric load no external provider. This is a core with one: weft. The
//! other layers call these functions as they call libfabric's on Linux.

mod errors;
mod info;
mod log;
mod names;
mod parameters;
mod provider;
mod text;

use crate::base::sys;

/// The newest API that callers may ask for.
const VERSION: u32 = sys::version(2, 6);

#[unsafe(no_mangle)]
extern "C" fn fi_version() -> u32 {
    VERSION
}

/// Whether a comma list, which a leading `^` negates, admits `name`. An empty one admits all.
fn admits(list: &str, name: &str) -> bool {
    let list = list.trim();
    let (names, wanted) = list.strip_prefix('^').map_or((list, true), |names| (names, false));
    list.is_empty() || names.split(',').any(|item| item.trim().eq_ignore_ascii_case(name)) == wanted
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_list_admits_its_names_and_its_negation_the_rest(
            names in prop::collection::vec(" ?(weft|WEFT|tcp|wef|weft2) ?", 1..4),
        ) {
            let listed = names.iter().any(|name| name.trim().to_lowercase() == "weft");
            prop_assert_eq!(admits(&names.join(","), "weft"), listed);
            prop_assert_eq!(admits(&format!("^{}", names.join(",")), "weft"), !listed);
        }
    }
}
