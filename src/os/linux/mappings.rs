//! The process's memory mappings, as `/proc/self/maps` lists them.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    ops::Range,
};

/// A run of whole mappings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// From the start of the first to the end of the last.
    pub range: Range<usize>,
    /// Whether all are anonymous and private, so that only this process can replace their pages.
    pub private: bool,
}

/// The mappings that hold `range`, if all of it is mapped.
pub fn around(range: &Range<usize>) -> io::Result<Option<Extent>> {
    let lines = BufReader::new(File::open("/proc/self/maps")?).split(b'\n');
    Ok(join(lines.map_while(Result::ok).filter_map(|line| parse(&line)), range))
}

fn join(mappings: impl Iterator<Item = Extent>, range: &Range<usize>) -> Option<Extent> {
    let mut mappings = mappings.skip_while(|mapping| mapping.range.end <= range.start);
    let mut extent = mappings.next().filter(|first| first.range.start <= range.start)?;
    while extent.range.end < range.end {
        let next = mappings.next().filter(|next| next.range.start == extent.range.end)?;
        extent.range.end = next.range.end;
        extent.private &= next.private;
    }
    Some(extent)
}

/// Reads `start-end permissions offset device inode`; the path after them may be any bytes.
fn parse(line: &[u8]) -> Option<Extent> {
    let mut fields = line.split(|&byte| byte == b' ').map(|field| str::from_utf8(field).ok());
    let (start, end) = fields.next()??.split_once('-')?;
    let (permissions, device, inode) = (fields.next()??, fields.nth(1)??, fields.next()??);
    Some(Extent {
        range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        private: permissions.ends_with('p') && device == "00:00" && inode == "0",
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MAPS: [&[u8]; 4] = [
        b"1000-3000 rw-p 00000000 00:00 0        [heap]",
        b"3000-4000 rw-p 00000000 00:00 0 ",
        b"4000-5000 rw-p 00001000 fe:01 77       /a b/\xff",
        b"8000-9000 rw-s 00000000 00:01 0        /SYSV00000000 (deleted)",
    ];

    #[test]
    fn a_range_is_widened_to_whole_mappings() {
        let find = |range| join(MAPS.into_iter().filter_map(parse), &range);
        assert_eq!(find(0x2100..0x3001), Some(Extent { range: 0x1000..0x4000, private: true }));
        assert_eq!(find(0x3000..0x4001), Some(Extent { range: 0x3000..0x5000, private: false }));
        assert_eq!(find(0x8000..0x9000), Some(Extent { range: 0x8000..0x9000, private: false }));
        assert_eq!(find(0x4000..0x8001), None);
        assert_eq!(find(0x0fff..0x2000), None);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn no_path_changes_what_a_line_says(path in prop::collection::vec(any::<u8>(), 0..40)) {
            parse(&path);
            let line = [b"1000-3000 rw-p 00000000 fe:01 9 ", &path[..]].concat();
            prop_assert_eq!(parse(&line), Some(Extent { range: 0x1000..0x3000, private: false }));
        }
    }
}
