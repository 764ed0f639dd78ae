//! Mends launches that an editor has spaced out, as in `k << <1, 1 >> >()`. nvcc takes them, and clang does not.

/// The source with those mended and every line in its place, if it has any.
pub fn mend(source: &[u8]) -> Option<Vec<u8>> {
    // One character for each byte keeps any encoding as it is.
    let text: String = source.iter().map(|&it| char::from(it)).collect();
    let launch = pattern!(r"(operator\s*)?(<[ \t]*<[ \t]*<)([^;{}]*?)(>[ \t]*>[ \t]*>)(\s*\()");
    let mended = launch.replace_all(&text, |found: &regex_lite::Captures<'_>| match found.get(1) {
        Some(_) => found[0].into(),
        None => {
            format!("{:<3$}{}{:>4$}", "<<<", &found[3], ">>>", found[2].len(), found[4].len())
                + &found[5]
        }
    });
    (mended != text).then(|| mended.chars().map(|it| it as u8).collect())
}

#[cfg(test)]
mod tests {
    use super::mend;

    #[test]
    fn only_a_launch_is_changed() {
        assert_eq!(
            mend(b"k << <a,\n b >> > (); // \xe9").unwrap(),
            b"k <<< a,\n b  >>> (); // \xe9"
        );
        assert_eq!(mend(b"k<<<1, 1>>>(); operator<< <a<b<c>> >(x);"), None);
    }
}
