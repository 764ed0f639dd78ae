//! Telling which clang has compiled an object, where its calls do not say.

use davit_tools::{Memo, Object};
use object::{Object as _, ObjectSection};

/// The newest that the object with this address names in its `.comment` section.
pub fn newest_clang(addr: usize) -> Option<u32> {
    static KNOWN: Memo<Option<u32>> = Memo::new();
    *KNOWN.get(addr, || {
        let file = Object::holding(addr)?.map_file()?;
        let comments =
            object::File::parse(&**file).ok()?.section_by_name(".comment")?.data().ok()?;
        let comments = String::from_utf8_lossy(comments);
        comments
            .split("clang version ")
            .skip(1)
            .filter_map(|it| it.split('.').next()?.parse().ok())
            .max()
    })
}
