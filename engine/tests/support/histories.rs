//! Histories of real threads on one table, checked against a sequential set of spans. `first_in`
//! is left out: across leaves it promises less.

use std::collections::HashSet;
use std::panic::catch_unwind;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Barrier};

use davit_engine::internals::reclaim::Participant;
use davit_engine::internals::table::{Local, Record, Span, Table};

const THREADS: usize = 3;
/// Few enough for calls to collide, and enough for a narrow tree to split and merge.
const CELLS: usize = 40;

/// What to do, where, and for how many addresses.
pub type Step = (u8, u16, u8);

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Insert(Record, Result<(), Record>),
    Remove(Record, bool),
    Get(usize, Option<Record>),
}

/// A call, and readings of one counter from before and after it.
pub type Timed = (usize, Call, usize);

/// The set after `call`, in address order, if the call could have had its result on `set`.
fn apply(set: &[Record], call: Call) -> Option<Vec<Record>> {
    let first_in = |span: Span| {
        set.iter().copied().find(|it| it.span.begin < span.end && span.begin < it.span.end)
    };
    let mut next = set.to_vec();
    let is_possible = match call {
        Call::Insert(new, Ok(())) => {
            next.insert(set.partition_point(|it| it.span.begin < new.span.begin), new);
            first_in(new.span).is_none()
        }
        Call::Insert(new, Err(other)) => {
            set.contains(&other)
                && other.span.begin < new.span.end
                && new.span.begin < other.span.end
        }
        Call::Remove(old, was_there) => {
            next.retain(|&it| it != old);
            set.contains(&old) == was_there
        }
        Call::Get(addr, found) => first_in(Span { begin: addr, end: addr + 1 }) == found,
    };
    is_possible.then_some(next)
}

/// Whether the calls have an order that keeps each thread's, puts none before one that had
/// returned when it began, and explains every result.
pub fn is_linearizable(threads: &[Vec<Timed>]) -> bool {
    let (mut stack, mut seen) = (vec![(vec![0; threads.len()], Vec::new())], HashSet::new());
    while let Some((done, set)) = stack.pop() {
        let pending = || {
            threads
                .iter()
                .zip(&done)
                .enumerate()
                .filter_map(|(at, (all, &n))| Some((at, all.get(n)?)))
        };
        let Some(deadline) = pending().map(|(_, call)| call.2).min() else { return true };
        for (thread, &(_, call, _)) in pending().filter(|(_, call)| call.0 < deadline) {
            let mut done = done.clone();
            done[thread] += 1;
            // The successful calls so far decide the set.
            let next = apply(&set, call).filter(|_| seen.insert(done.clone()));
            stack.extend(next.map(|next| (done, next)));
        }
    }
    false
}

/// What the threads share for one history.
struct Game {
    table: Table<3>,
    clock: AtomicUsize,
    steps: Vec<Step>,
}

impl Game {
    /// Makes the calls that fall to thread `me`.
    fn play(&self, me: usize) -> Vec<Timed> {
        let Self { table, clock, steps } = self;
        // The clock must not be what orders the table's accesses, as far as ThreadSanitizer can
        // tell. On x86-64 both orderings are the same instruction.
        let now = || clock.fetch_add(1, if cfg!(sanitized) { Relaxed } else { SeqCst });
        let (participant, mut local) = (Participant::default(), Local::<3>::default());
        let mut known = None;
        let call = |(value, &(action, at, len)): (usize, &Step)| {
            let begin = usize::from(at) % CELLS;
            let span = Span { begin, end: begin + [1, 1, 2, 6][usize::from(len % 4)] };
            if action < 16 {
                std::thread::yield_now();
            }
            local.collect();
            let (before, guard, new) = (now(), participant.pin(), Record { span, value });
            let call = match (action % 8, known.take()) {
                (..5, Some(old)) => Call::Remove(old, table.remove(old, &guard, &mut local)),
                (..5, None) => Call::Insert(new, table.insert(new, &guard, &mut local)),
                _ => Call::Get(begin, table.get(begin, &guard, Some(&local.fingers))),
            };
            if let Call::Insert(_, Err(it)) | Call::Get(_, Some(it)) = call {
                known = Some(it);
            }
            (before, call, now())
        };
        steps.iter().enumerate().skip(me).step_by(THREADS).map(call).collect()
    }
}

/// Threads that play game after game. The sanitizers keep a record of every thread that has ever
/// run, and a long run has millions of histories.
struct Players {
    /// Where the dealer and they meet before and after a game. Nobody waits in a channel, since
    /// ThreadSanitizer cannot follow that.
    bell: Arc<Barrier>,
    seats: [(Sender<Arc<Game>>, Receiver<Answer>); THREADS],
}

type Answer = std::thread::Result<Vec<Timed>>;

impl Players {
    fn new() -> Self {
        let bell = Arc::new(Barrier::new(THREADS + 1));
        let seats = std::array::from_fn(|me| {
            let ((deal, games), (answer, answers)) = (channel::<Arc<Game>>(), channel());
            let bell = bell.clone();
            std::thread::spawn(move || {
                loop {
                    bell.wait();
                    answer.send(catch_unwind(|| games.try_recv().unwrap().play(me))).unwrap();
                    bell.wait();
                }
            });
            (deal, answers)
        });
        Self { bell, seats }
    }

    fn play(&self, game: &Arc<Game>) -> [Vec<Timed>; THREADS] {
        self.seats.iter().for_each(|(deal, _)| deal.send(game.clone()).unwrap());
        self.bell.wait();
        self.bell.wait();
        self.seats.each_ref().map(|(_, answers)| answers.try_recv().unwrap().unwrap())
    }
}

/// Deals the steps to the threads, and panics unless what they see is linearizable.
pub fn check(steps: &[Step]) {
    thread_local!(static PLAYERS: Players = Players::new());
    let (table, clock) = Default::default();
    let game = Arc::new(Game { table, clock, steps: steps.into() });
    let history = PLAYERS.with(|players| players.play(&game));
    assert!(is_linearizable(&history), "{history:#?}");
}
