//! Joining the traces and profiles of several processes. Events are streamed, so memory does not
//! grow with their number.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::names::counted;
use crate::profile::Summary;
use crate::say;
use crate::trace::{ARROW_BITS, CLOSING, OPENING};

type Event = Map<String, Value>;

/// A trace or a profile to merge.
pub struct Input {
    /// What the user has called it.
    pub name: PathBuf,
    /// A regular file with its bytes, which are read twice.
    pub path: PathBuf,
}

/// Shows a trace's events to a function, until that says to stop.
struct Events<'a> {
    take: &'a mut dyn FnMut(Event) -> io::Result<bool>,
    /// Whether the input has got as far as its list of events.
    has_begun: bool,
}

impl<'de> DeserializeSeed<'de> for &mut Events<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Events<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a trace or a profile from Davit")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let mut outcome = Err(de::Error::missing_field("traceEvents"));
        while let Some(key) = map.next_key::<String>()? {
            match &*key {
                "traceEvents" => outcome = Ok(map.next_value_seed(&mut *self)?),
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        outcome
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut events: S) -> Result<(), S::Error> {
        self.has_begun = true;
        while let Some(event) = events.next_element()?
            && (self.take)(event).map_err(de::Error::custom)?
        {}
        while events.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}

/// Says whether the file is whole. One whose writer was killed ends in the middle of an event, perhaps
/// before what is left of the closing brackets, or before zeros that the file system has put there.
fn read(input: &Input, mut take: impl FnMut(Event) -> io::Result<bool>) -> io::Result<bool> {
    let outcome = std::fs::File::open(&input.path).map(io::BufReader::new).and_then(|mut file| {
        if file.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
            file.consume(3);
        }
        let mut events = Events { take: &mut take, has_begun: false };
        let mut json = serde_json::Deserializer::from_reader(&mut file);
        let Err(error) = events.deserialize(&mut json).and_then(|()| json.end()) else {
            return Ok(true);
        };
        let is_filler = |byte: io::Result<u8>| byte.is_ok_and(|it| b"\0\r\n ]}".contains(&it));
        let is_torn = error.is_eof() || error.is_syntax() && file.bytes().all(is_filler);
        if events.has_begun && is_torn { Ok(false) } else { Err(error.into()) }
    });
    outcome.map_err(|error| io::Error::other(format!("{:?}: {error}", input.name)))
}

/// When a process's clock was at zero, in microseconds, if this event says so.
fn zero_of(event: &Event) -> Option<u64> {
    event.get("args")?.get("unix_time_us")?.as_u64()
}

#[derive(Default)]
struct Process {
    name: String,
    /// What to add to its times.
    shift: u64,
    profile: Option<Summary>,
    /// What its slices add up to, in case it has no profile.
    slices: Summary,
}

impl Process {
    /// Takes in an event, and moves it to the common clock and to the process id `id`.
    fn adopt(&mut self, event: &mut Event, id: u64, origin: u64) -> io::Result<()> {
        let (name, args) = (event.get("name").and_then(Value::as_str), event.get("args"));
        let arg = |key| args.and_then(|args| args.get(key));
        if let (Some(name), Some(micros)) = (name, event.get("dur").and_then(Value::as_f64)) {
            let (line, bytes) = (arg("at").and_then(Value::as_str), arg("bytes"));
            let (bytes, nanos) = (bytes.and_then(Value::as_u64), (micros * 1e3).round() as u64);
            self.slices.add_slice(line.unwrap_or_default(), name, bytes.unwrap_or(0), nanos);
        } else if name == Some(Summary::EVENT) {
            let damaged =
                |why: &dyn fmt::Display| io::Error::other(format!("its profile is damaged: {why}"));
            match arg("version").and_then(Value::as_u64).map(|it| it.cmp(&Summary::VERSION.into()))
            {
                Some(Ordering::Equal) => {}
                Some(Ordering::Greater) => {
                    return Err(io::Error::other("its profile is from a later release of Davit"));
                }
                _ => return Err(damaged(&"it has no valid version")),
            }
            let profile = args.map(serde::Deserialize::deserialize).transpose();
            self.profile = profile.map_err(|error| damaged(&error))?;
        } else if let Some(zero) = zero_of(event) {
            self.name = arg("name").and_then(Value::as_str).unwrap_or_default().into();
            self.shift = zero.saturating_sub(origin);
            event["args"]["unix_time_us"] = origin.into();
        }
        event.insert("pid".into(), id.into());
        if let Some(time) = event.get("ts").and_then(Value::as_f64) {
            event["ts"] = (((time + self.shift as f64) * 1e3).round() / 1e3).into();
        }
        if let Some(arrow) = event.get("id").and_then(Value::as_u64) {
            event["id"] = ((id << ARROW_BITS) + arrow % (1 << ARROW_BITS)).into();
        }
        Ok(())
    }
}

/// Writes one timeline of all the `files`, on the machines' wall clocks, and returns one summary.
pub fn merge(files: &[Input], timeline: &mut dyn Write) -> io::Result<String> {
    let mut origin = u64::MAX;
    for file in files {
        read(file, |event| Ok(zero_of(&event).map(|zero| origin = origin.min(zero)).is_none()))?;
    }
    // Two machines may have given out the same id, so processes get new ones.
    let (mut processes, mut separator) = (Vec::<Process>::new(), "\n");
    timeline.write_all(OPENING)?;
    for file in files {
        let mut places = BTreeMap::new();
        let is_whole = read(file, |mut event| {
            let place =
                *places.entry(event.get("pid").and_then(Value::as_u64)).or_insert_with(|| {
                    processes.push(Process::default());
                    processes.len() - 1
                });
            processes[place].adopt(&mut event, place as u64 + 1, origin)?;
            timeline.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
            Ok(serde_json::to_writer(&mut *timeline, &event).map(|()| true)?)
        })?;
        if !is_whole {
            say(format_args!(
                "warning: {:?} is cut short; it is read up to its last whole event",
                file.name
            ));
        }
    }
    timeline.write_all(CLOSING)?;
    let each = || processes.iter().map(|it| (&*it.name, it.profile.as_ref().unwrap_or(&it.slices)));
    let mut all = Summary::default();
    each().for_each(|(_, summary)| all.absorb(summary));
    let count = counted(processes.len() as u64, "rank");
    Ok(format!("profile of {count}: {}\ndavit: by rank:{}", all.report(), Summary::compare(each())))
}
