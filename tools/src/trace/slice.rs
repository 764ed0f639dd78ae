//! What a thread notes of an event, and the text that this becomes.
//!
//! Noting is a few stores. Spelling is done for many slices at once, with the code and the text in the
//! cache, and allocates nothing: a signal's handler does it too.

use davit_engine::tool::{EventContext, Interval, Submission, Work};
use serde_json::json;

use super::json::JsonWriter;
use crate::{Memo, names};

/// An arrow's id has its process's above this many bits.
pub(crate) const ARROW_BITS: u32 = 31;

/// One end of the arrow from the submission with this number to its work.
#[derive(Clone, Copy)]
pub(super) enum Arrow {
    None,
    Tail(u32),
    Tip(u32),
}

/// The text that the slices of one kind start with.
pub(super) struct Head(String);

pub(super) struct Slice {
    pub head: &'static Head,
    pub track: u64,
    pub bytes: usize,
    pub took: Interval,
    pub arrow: Arrow,
}

impl Arrow {
    pub fn number(submission: Submission) -> u32 {
        (submission.number % (1 << ARROW_BITS)) as u32
    }
}

/// That of `deed` in this scene. `subject` is the [`names::subject_key`] of a command, or else zero.
#[inline]
pub(super) fn head(
    context: &EventContext<'_>,
    deed: &'static str,
    subject: usize,
    work: Option<&Work<'_>>,
) -> &'static Head {
    static HEADS: Memo<Head, (usize, usize, usize, usize)> = Memo::new();
    let (site, device) = (std::ptr::from_ref(context.origin.site).addr(), context.device.number());
    let key = (site, deed.as_ptr().addr(), subject, device);
    HEADS.get(key, move || Head::new(context, deed, work))
}

impl Head {
    fn new(context: &EventContext<'_>, deed: &str, work: Option<&Work<'_>>) -> Self {
        let name = match work {
            Some(Work::Command(command, _, uses)) => names::subject(context.device, command, uses),
            _ => "",
        };
        let name = json!(format!("{deed} {name}").trim_end());
        let line = json!(context.origin.site.to_string().rsplit('/').next());
        let (process, device) = (std::process::id(), context.device.number());
        Self(format!(
            ",\n{{\"ph\":\"X\",\"name\":{name},\"pid\":{process},\"args\":{{\"at\":{line},\"device\":{device}"
        ))
    }
}

impl Slice {
    #[inline]
    pub fn spell(&self, process: u32, text: &mut Vec<u8>) {
        text.extend_from_slice(self.head.0.as_bytes());
        JsonWriter::append(text, |json| {
            if self.bytes > 0 {
                json.text(b",\"bytes\":").number(self.bytes as u64);
            }
            json.text(b"},\"tid\":").number(self.track).text(b",\"ts\":").time(self.took.began);
            json.text(b",\"dur\":").time(self.took.nanos).text(b"}");
        });
        if !matches!(self.arrow, Arrow::None) {
            JsonWriter::append(text, |json| self.spell_arrow(process, json));
        }
    }

    #[inline(never)]
    fn spell_arrow(&self, process: u32, json: &mut JsonWriter<'_>) {
        let (json, arrow) = match self.arrow {
            Arrow::None => return,
            Arrow::Tail(arrow) => (json.text(b",\n{\"ph\":\"s\",\"id\":"), arrow),
            Arrow::Tip(arrow) => (json.text(b",\n{\"ph\":\"f\",\"bp\":\"e\",\"id\":"), arrow),
        };
        // Unique among the ranks of a job too, and exact as a double.
        json.number((u64::from(process) << ARROW_BITS) + u64::from(arrow));
        json.text(b",\"name\":\"submit\",\"cat\":\"queue\",\"pid\":").number(process.into());
        json.text(b",\"tid\":")
            .number(self.track)
            .text(b",\"ts\":")
            .time(self.took.began)
            .text(b"}");
    }
}
