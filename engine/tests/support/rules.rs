//! Constructs against a plain statement of OpenMP's mapping rules. After every construct the
//! outcome, the table, its counts and the host's bytes must all agree.

use std::ops::Range;

use davit_engine::interface::*;
use davit_engine::*;

use super::mock::{INCREMENT, Mock};

const BYTES: usize = 96;

/// The operation, the batch that fails (mostly none), and items: begin, length and flags.
pub type Step = (u8, u8, Vec<(u8, u8, u8)>);

type Clause = (Range<usize>, MapFlags);

#[derive(Clone)]
struct Mapped {
    range: Range<usize>,
    /// The ordinary count and the hold count.
    counts: [u64; 2],
}

/// A byte is `None` where the rules leave its value open.
#[derive(Clone)]
struct Model {
    host: [Option<u8>; BYTES],
    device: [Option<u8>; BYTES],
    table: Vec<Mapped>,
}

fn holds(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Model {
    fn is_mapped(&self, range: &Range<usize>) -> bool {
        self.table.iter().any(|entry| holds(&entry.range, range))
    }

    fn check_present(&self, clauses: &[Clause]) -> Option<()> {
        let is_missing =
            |(range, flags): &Clause| flags.contains(MapFlags::PRESENT) && !self.is_mapped(range);
        (!clauses.iter().any(is_missing)).then_some(())
    }

    /// Calls `change` once for each count that some clause names, with whether one deletes it.
    fn count(&mut self, clauses: &[Clause], change: impl Fn(u64, bool) -> u64) {
        for entry in &mut self.table {
            for (which, count) in entry.counts.iter_mut().enumerate() {
                let names = |(range, flags): &&Clause| {
                    holds(&entry.range, range)
                        && usize::from(flags.contains(MapFlags::HOLD)) == which
                };
                let flags = clauses.iter().filter(names).map(|(_, flags)| *flags);
                if let Some(flags) = flags.reduce(MapFlags::union) {
                    *count = change(*count, flags.contains(MapFlags::DELETE));
                }
            }
        }
    }

    fn copy(&mut self, range: &Range<usize>, direction: MapFlags) {
        let (to, from) = if direction == MapFlags::TO {
            (&mut self.device, &self.host)
        } else {
            (&mut self.host, &self.device)
        };
        to[range.clone()].copy_from_slice(&from[range.clone()]);
    }

    fn enter(&mut self, clauses: &[Clause]) -> Option<()> {
        self.check_present(clauses)?;
        let before = self.clone();
        let mut ranges: Vec<_> = clauses.iter().map(|(range, _)| range.clone()).collect();
        ranges.sort_by_key(|range| std::cmp::Reverse(range.len()));
        for range in ranges {
            if self.is_mapped(&range) {
                continue;
            }
            if self.table.iter().any(|e| e.range.start < range.end && range.start < e.range.end) {
                return None;
            }
            self.device[range.clone()].fill(None);
            self.table.push(Mapped { range, counts: [0; 2] });
        }
        self.count(clauses, |count, _| count + 1);
        for (range, flags) in clauses.iter().filter(|(_, flags)| flags.contains(MapFlags::TO)) {
            if flags.contains(MapFlags::ALWAYS) || !before.is_mapped(range) {
                self.copy(range, MapFlags::TO);
            }
        }
        Some(())
    }

    fn exit(&mut self, clauses: &[Clause]) {
        let before = self.clone();
        self.count(clauses, |count, deleted| if deleted { 0 } else { count.saturating_sub(1) });
        self.table.retain(|entry| entry.counts != [0; 2]);
        for (range, flags) in clauses.iter().filter(|(_, flags)| flags.contains(MapFlags::FROM)) {
            if before.is_mapped(range)
                && (flags.contains(MapFlags::ALWAYS) || !self.is_mapped(range))
            {
                self.copy(range, MapFlags::FROM);
            }
        }
    }

    /// `None` if the rules make the construct an error.
    fn run(mut self, operation: &Operation, clauses: &[Clause]) -> Option<Self> {
        self.check_present(clauses)?;
        match operation {
            Operation::Enter => self.enter(clauses)?,
            Operation::Exit => self.exit(clauses),
            Operation::Update => {
                for (range, flags) in clauses {
                    for direction in [MapFlags::TO, MapFlags::FROM] {
                        if flags.contains(direction) && self.is_mapped(range) {
                            self.copy(range, direction);
                        }
                    }
                }
            }
            _launch => {
                self.enter(clauses)?;
                self.device[clauses[0].0.clone()]
                    .iter_mut()
                    .flatten()
                    .for_each(|b| *b = b.wrapping_add(1));
                self.exit(clauses);
            }
        }
        Some(self)
    }

    fn listing(&self) -> Vec<(usize, usize, [u64; 2])> {
        let mut listing: Vec<_> =
            self.table.iter().map(|e| (e.range.start, e.range.end, e.counts)).collect();
        listing.sort_unstable();
        listing
    }
}

fn clause(&(begin, len, bits): &(u8, u8, u8)) -> Clause {
    // Coarse bounds make equal and nested ranges common.
    let begin = usize::from(begin) % 16 * 4;
    let mut flags = MapFlags::from_bits_truncate(u32::from(bits & 3));
    for (flag, mask) in [
        (MapFlags::ALWAYS, 0x0c),
        (MapFlags::DELETE, 0x34),
        (MapFlags::HOLD, 0xc0),
        (MapFlags::PRESENT, 0xa9),
    ] {
        flags.set(flag, bits & mask == mask);
    }
    (begin..begin + [4, 4, 4, 4, 8, 8, 16, 3][usize::from(len) % 8], flags)
}

/// Panics if the engine ever disagrees with the rules.
pub fn check(steps: &[Step]) {
    let mock = Mock::new();
    mock.ledger().high_latency = steps.len() % 2 == 1;
    let runtime = mock.runtime();
    let device = &runtime.devices()[0];
    let mut host = [0u8; BYTES];
    let mut model = Model { host: [Some(0); BYTES], device: [None; BYTES], table: Vec::new() };
    for (time, (kind, failure, items)) in steps.iter().filter(|step| !step.2.is_empty()).enumerate()
    {
        let clauses: Vec<Clause> = items.iter().take(4).map(clause).collect();
        host[clauses[0].0.start] = time as u8;
        model.host[clauses[0].0.start] = Some(time as u8);
        let origin = HostAddr::of(host.as_mut_ptr()).0;

        let mut construct = Construct::default();
        for (range, flags) in &clauses {
            let range = HostRange::new(HostAddr(origin + range.start), range.len()).unwrap();
            construct.items.push(Item::new(range, *flags));
        }
        let first = construct.items[0].range;
        construct.args = vec![
            Arg::Mapped { item: 0, base: first.begin() },
            Arg::Value(Value::Word(first.len() as u64)),
        ];
        let launch = Operation::Launch(INCREMENT, Geometry::default());
        let operation =
            [Operation::Enter, Operation::Exit, Operation::Exit, Operation::Update, launch]
                [usize::from(kind % 5)];
        let sabotaged = *failure < 32 && matches!(operation, Operation::Enter | Operation::Update);
        mock.ledger().fails_after = sabotaged.then_some(usize::from(failure % 2));

        // SAFETY: the items lie in `host`, and the kernel keeps to the first of them.
        let result = unsafe {
            match (&construct.items[..], operation) {
                ([only], Operation::Enter | Operation::Exit | Operation::Update)
                    if *kind >= 128 =>
                {
                    device.run_item(&operation, *only, None)
                }
                _ => Context::with(|context| device.run(&operation, &construct, context)),
            }
        };
        let expected = model.clone().run(&operation, &clauses);
        match (result, expected) {
            (Ok(()), Some(next)) => model = next,
            (Err(error), Some(_)) if matches!(error.cause(), Cause::DeviceLost(_)) => {
                // The table is as it was, but some of the copies may have happened.
                for (range, _) in &clauses {
                    model.device[range.clone()].fill(None);
                }
            }
            (Err(_), None) => {}
            (result, _) => panic!("{operation:?} of {clauses:?} gave {result:?}"),
        }

        let entry = |info: &MappingInfo| {
            let range = info.subject.range;
            (range.begin().0 - origin, range.end().0 - origin, [info.references, info.holds])
        };
        let table = device.mappings();
        assert_eq!(
            table.iter().map(entry).collect::<Vec<_>>(),
            model.listing(),
            "{operation:?} of {clauses:?}"
        );
        let mut announced = mock.ledger().mapped.clone();
        announced.sort_by_key(|range| range.begin());
        assert!(announced.into_iter().eq(table.iter().map(|info| info.subject.range)));
        for (index, (&actual, expected)) in host.iter().zip(model.host).enumerate() {
            assert_eq!(
                expected.unwrap_or(actual),
                actual,
                "byte {index} after {operation:?} of {clauses:?}"
            );
        }
    }
    drop(runtime);
    assert_eq!(mock.ledger().allocated, 0);
}
