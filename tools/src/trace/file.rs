//! The file of a trace. Each write ends with the closing brackets, and the next one starts over those.
//! So the file is valid between any two writes. The system abandons a write when the process ends, so
//! a thread that is about to end it first closes the file, and one that might holds it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use davit_engine::tool::now;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::thread::{Pid, gettid};

use super::claim::{claim, try_claim};
use crate::say;

pub(crate) const OPENING: &[u8] = b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[";
pub(crate) const CLOSING: &[u8] = b"\n]}\n";
/// The kernel caches an aligned block as one piece, at half the cost of the several that others take.
const BLOCK: usize = 128 << 10;
/// The most spaces that are spent on filling a block.
const PADDING: usize = 512;
/// The most disk space that is reserved ahead, which makes writes a quarter cheaper.
const AHEAD: u64 = 8 << 20;
/// The nanoseconds after which a hold lapses. Its thread may have jumped out of a signal's handler.
const HOLD: u64 = 1_000_000_000;

pub(super) struct Output {
    /// `None` once it is closed.
    file: Option<File>,
    /// Where the closing brackets are.
    end: u64,
    /// The events that have not been written, and how long they may be before they fill a block.
    text: Vec<u8>,
    room: usize,
    /// Empty. It carries events over to the next block, with no allocation.
    rest: Vec<u8>,
    /// How far disk space has been asked for.
    reserved: u64,
    /// The thread that holds it, and until when.
    hold: Option<(Pid, u64)>,
}

/// Leaves a trace with no events at `path`, unless that has those of a process of this run.
pub fn write_empty_trace(path: &Path) -> io::Result<()> {
    try_claim(path)?.map_or(Ok(()), |file| file.write_all_at(&[OPENING, CLOSING].concat(), 0))
}

/// The bytes of events that would end the file on a block's boundary.
fn room_after(end: u64) -> usize {
    BLOCK - (end as usize + CLOSING.len()) % BLOCK
}

impl Output {
    pub fn create(path: &Path, first_event: &str) -> io::Result<Self> {
        let ((file, own), first) =
            (claim(path)?, [OPENING, b"\n", first_event.as_bytes()].concat());
        if own != path {
            say(format_args!("note: {path:?} is another process's, so this one writes {own:?}"));
        }
        file.write_all_at(&[&first, CLOSING].concat(), 0)?;
        let (end, [text, rest]) = (first.len() as u64, [2 * BLOCK, BLOCK].map(Vec::with_capacity));
        Ok(Self {
            file: Some(file),
            end,
            text,
            rest,
            room: room_after(end),
            reserved: 0,
            hold: None,
        })
    }

    /// Takes the events that `spell` appends, each of which starts with `",\n"`.
    #[inline]
    pub fn add(&mut self, spell: impl FnOnce(&mut Vec<u8>)) {
        let start = self.text.len();
        spell(&mut self.text);
        if self.text.len() > self.room {
            self.write_block(start);
        }
    }

    /// Pads what came before the events at `start` to the end of its block, and writes it. If that would
    /// take too many spaces, it writes those events too.
    #[inline(never)]
    fn write_block(&mut self, start: usize) {
        if self.room - start > PADDING {
            return self.write_all();
        }
        let mut rest = std::mem::take(&mut self.rest);
        rest.extend_from_slice(&self.text[start..]);
        self.text.truncate(start);
        self.text.resize(self.room, b' ');
        self.write_all();
        self.reserve();
        self.add(|text| text.append(&mut rest));
        self.rest = rest;
    }

    fn write_all(&mut self) {
        let end = self.end + self.text.len() as u64;
        self.text.extend_from_slice(CLOSING);
        match self.file.as_ref().map(|file| file.write_all_at(&self.text, self.end)) {
            Some(Ok(())) => self.end = end,
            Some(Err(error)) => {
                // What was there before is still a whole trace.
                if let Some(file) = &self.file {
                    _ = file.write_all_at(CLOSING, self.end);
                }
                self.trim();
                say(format_args!("warning: the trace ends here: {error}"));
            }
            None => {}
        }
        self.text.clear();
        self.room = room_after(self.end);
    }

    fn reserve(&mut self) {
        if self.end + BLOCK as u64 > self.reserved {
            let len = self.end.min(AHEAD);
            self.reserved = self.end + len;
            // It is only for speed, and a full disk shows in the write.
            self.file
                .as_ref()
                .inspect(|file| _ = fallocate(file, FallocateFlags::KEEP_SIZE, self.end, len));
        }
    }

    /// Gives up the file, and all that lies beyond the closing brackets.
    fn trim(&mut self) {
        if let Some(file) = self.file.take() {
            _ = file.set_len(self.end + CLOSING.len() as u64);
        }
    }

    /// Writes what it has, and drops whatever comes later.
    pub fn close(&mut self) {
        self.write_all();
        self.trim();
        self.release();
    }

    /// Writes what it has, and asks other threads to add nothing for now.
    pub fn hold(&mut self) {
        if !self.is_held() {
            self.write_all();
            self.hold = Some((gettid(), now() + HOLD));
        }
    }

    pub fn release(&mut self) {
        self.hold = None;
    }

    /// Whether another thread holds it. A holder that asks has lived on, and holds it no longer.
    pub fn is_held(&mut self) -> bool {
        self.hold.take_if(|(thread, until)| *thread == gettid() || now() > *until);
        self.hold.is_some()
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
        let (mut events, mut sizes) = (vec![String::new()], Vec::new());
        for (number, length) in lengths.enumerate() {
            let (event, end) = (format!("{number},\n{}", "x".repeat(length)), output.end);
            output.add(|text| text.extend(format!(",\n{}", serde_json::json!(event)).bytes()));
            events.push(event);
            assert!(output.text.len() <= BLOCK);
            if output.end != end {
                sizes.push(read().0);
            }
        }
        output.close();
        output.add(|text| text.extend([b'?'; 2 * BLOCK]));
        let (size, written) = read();
        std::fs::remove_file(&path).unwrap();
        assert_eq!(written, serde_json::json!(events));
        let needed: usize = events.iter().map(|event| event.len() + 5).sum();
        assert!(size <= needed + OPENING.len() + CLOSING.len() + sizes.len() * PADDING);
        sizes
    }

    #[test]
    fn short_events_fill_whole_blocks() {
        let sizes = sizes("short", (0..20_000).map(|it| it % 200));
        assert!(sizes.len() > 10 && sizes.iter().all(|size| size % BLOCK == 0), "{sizes:?}");
    }

    #[test]
    fn long_events_are_neither_held_back_nor_padded() {
        let lengths = [3 * BLOCK, 10, BLOCK - 40, 10, 10, 10, 2 * PADDING, BLOCK, 10];
        assert!(sizes("long", lengths.into_iter().cycle().take(40)).len() > 10);
    }
}
