//! The file of a trace. Each write ends with the closing brackets, and the next one starts over those.
//! So the file is valid between any two writes, whatever becomes of the process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::say;

pub(crate) const OPENING: &[u8] = b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[";
pub(crate) const CLOSING: &[u8] = b"\n]}\n";
/// The kernel caches an aligned block as one piece, at half the cost of the several that others take.
pub(super) const BLOCK: usize = 64 << 10;
/// The most spaces that are spent on filling a block.
const PADDING: usize = 512;

/// Its methods take text in which each event starts with `",\n"`, and remove what they have written.
pub(super) struct Output {
    /// `None` after a failure.
    file: Option<File>,
    /// Where the closing brackets are.
    end: u64,
}

/// Leaves a trace with no events at `path`.
pub fn write_empty_trace(path: &Path) -> io::Result<()> {
    std::fs::write(path, [OPENING, CLOSING].concat())
}

impl Output {
    pub fn create(path: &Path, first_event: &str) -> io::Result<Self> {
        let (file, text) = (File::create(path)?, [OPENING, b"\n", first_event.as_bytes()].concat());
        file.write_all_at(&[&text, CLOSING].concat(), 0)?;
        Ok(Self { file: Some(file), end: text.len() as u64 })
    }

    pub fn append(&mut self, text: &mut Vec<u8>) {
        let len = text.len() as u64;
        text.extend_from_slice(CLOSING);
        match self.file.as_ref().map(|file| file.write_all_at(text, self.end)) {
            Some(Ok(())) => self.end += len,
            Some(Err(error)) => {
                // What was there before is still a whole trace.
                self.file.take().inspect(|file| {
                    let _ = file.write_all_at(CLOSING, self.end);
                    let _ = file.set_len(self.end + CLOSING.len() as u64);
                });
                say(format_args!("warning: the trace ends here: {error}"));
            }
            None => {}
        }
        text.clear();
    }

    /// Appends as many events as leave the file a whole number of blocks, once it is padded. If the event
    /// on that boundary is long, it appends them all.
    #[inline(never)]
    pub fn append_blocks(&mut self, text: &mut Vec<u8>) {
        let excess = (self.end as usize + text.len() + CLOSING.len()) % BLOCK;
        let room = text.len().saturating_sub(excess);
        let cut = (room.saturating_sub(PADDING)..=room).rfind(|&at| text[at..].starts_with(b",\n"));
        let Some(cut) = cut else { return self.append(text) };
        let rest = text.split_off(cut);
        text.resize(room, b' ');
        self.append(text);
        text.extend_from_slice(&rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes events of these lengths, checks that all arrive, and returns the file's size after each write.
    fn sizes(name: &str, lengths: impl Iterator<Item = usize>) -> Vec<usize> {
        let path = std::env::temp_dir().join(format!("davit-{}-{name}.json", std::process::id()));
        let read = || {
            let bytes = std::fs::read(&path).unwrap();
            let trace: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
            (bytes.len(), trace["traceEvents"].clone())
        };
        let mut output = Output::create(&path, "\"\"").unwrap();
        let (mut events, mut text, mut sizes) = (vec![String::new()], Vec::new(), Vec::new());
        for (number, length) in lengths.enumerate() {
            let event = format!("{number},\n{}", "x".repeat(length));
            text.extend(format!(",\n{}", serde_json::json!(event)).bytes());
            events.push(event);
            if text.len() >= BLOCK {
                output.append_blocks(&mut text);
                assert!(text.len() < BLOCK + PADDING);
                sizes.push(read().0);
            }
        }
        output.append(&mut text);
        let (size, written) = read();
        std::fs::remove_file(&path).unwrap();
        assert_eq!(written, serde_json::json!(events));
        let needed: usize = events.iter().map(|event| event.len() + 5).sum();
        assert!(size <= needed + OPENING.len() + CLOSING.len() + sizes.len() * PADDING);
        sizes
    }

    #[test]
    fn short_events_fill_whole_blocks() {
        let sizes = sizes("short", (0..10_000).map(|it| it % 200));
        assert!(sizes.len() > 10 && sizes.iter().all(|size| size % BLOCK == 0), "{sizes:?}");
    }

    #[test]
    fn long_events_are_neither_held_back_nor_padded() {
        let lengths = [3 * BLOCK, 10, BLOCK - 40, 10, 10, 10, 2 * PADDING, BLOCK, 10];
        assert!(sizes("long", lengths.into_iter().cycle().take(40)).len() > 10);
    }
}
