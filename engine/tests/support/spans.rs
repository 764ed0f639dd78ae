//! The table against a `BTreeMap`: the same operations, and every answer compared.

use std::collections::BTreeMap;

use davit_engine::internals::reclaim::Participant;
use davit_engine::internals::table::{Local, Record, Span, Table};

/// What to do, where, and for how many addresses.
pub type Step = (u8, u16, u8);

#[derive(Default)]
struct Model(BTreeMap<usize, Record>);

impl Model {
    fn first_in(&self, span: Span) -> Option<Record> {
        let next = self.0.range(span.begin + 1..).next().map(|(_, &record)| record);
        next.filter(|record| record.span.begin < span.end)
    }
}

/// Panics if a table with nodes of width `W` ever disagrees with the model.
pub fn check<const W: usize>(steps: &[Step]) {
    let (table, mut local) = (Table::<W>::default(), Local::<W>::default());
    let (participant, mut model) = (Participant::default(), Model::default());
    for (value, &(action, at, len)) in steps.iter().enumerate() {
        local.collect();
        let guard = participant.pin();
        // Mostly short spans, so that the tree grows; some long, so that they cross fences.
        let len = 1 + usize::from(len) * if action >= 224 { 32 } else { 1 } / 16;
        let span = Span { begin: at.into(), end: usize::from(at) + len };
        let overlapped = model.first_in(span);
        assert_eq!(table.first_in(span, &guard, Some(&local.fingers)), overlapped);
        assert_eq!(
            table.get(span.begin, &guard, None),
            overlapped.filter(|r| r.span.holds(span.begin))
        );
        match action % 16 {
            0..11 => match table.insert(Record { span, value }, &guard, &mut local) {
                Ok(()) => {
                    assert_eq!(overlapped, None);
                    model.0.insert(span.end, Record { span, value });
                }
                Err(other) => assert_eq!(Some(other), overlapped),
            },
            11 => {
                let stranger = Record { span: overlapped.map_or(span, |other| other.span), value };
                assert!(!table.remove(stranger, &guard, &mut local));
            }
            // One record, or a run of them that empties whole nodes.
            _ => {
                for _ in 0..if action >= 248 { len / 8 } else { 1 } {
                    let Some(next) = model.first_in(Span { end: usize::MAX, ..span }) else {
                        break;
                    };
                    assert!(table.remove(next, &guard, &mut local));
                    model.0.remove(&next.span.end);
                }
            }
        }
    }
    assert!(table.iter(&participant.pin()).eq(model.0.into_values()));
}
