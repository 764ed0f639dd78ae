//! The operations that a warp's lanes do together.

use davit_common::grid::LANES;
use davit_common::grid::question::{ACTIVE, BALLOT};

use super::waits::Request;

#[derive(Clone, Default)]
pub struct Warp {
    /// The lanes that have not ended. One that has counts as having come to every operation.
    pub live: u32,
    /// Whether a lane has yielded in this round, as one that spins does.
    pub has_yielded: bool,
    /// The first thread that has come to a barrier, and its line.
    pub barrier: Option<(u16, u32)>,
    waiting: u32,
    requests: [Request; LANES],
}

pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < LANES).then_some(lane)
    })
}

impl Warp {
    #[inline]
    pub fn wait(&mut self, request: Request) {
        let lane = usize::from(request.thread) % LANES;
        self.waiting |= 1 << lane;
        self.requests[lane] = request;
    }

    /// The request of the first lane that waits.
    pub fn first_waiting(&self) -> Option<&Request> {
        lanes(self.waiting).next().map(|lane| &self.requests[lane])
    }

    fn select(&self, among: u32, test: impl Fn(&Request) -> bool) -> u32 {
        lanes(among).fold(0, |mask, lane| mask | u32::from(test(&self.requests[lane])) << lane)
    }

    fn alike(&self, first: &Request) -> u32 {
        self.select(self.waiting, |it| (it.question, it.detail) == (first.question, first.detail))
    }

    /// Answers each operation that all its lanes have come to. No lane of the warp can run.
    pub fn release(&mut self, mut answer: impl FnMut(u16, u32)) {
        let (before, mut unseen, spins) =
            (self.waiting, self.waiting, std::mem::take(&mut self.has_yielded));
        while let Some(first) = lanes(unseen).next().map(|lane| self.requests[lane]) {
            let group = self.alike(&first);
            unseen &= !group;
            if first.question == ACTIVE || first.detail & self.live & !group != 0 {
                continue;
            }
            self.waiting &= !group;
            let votes = self.select(group, |it| it.value != 0);
            for own in lanes(group).map(|lane| &self.requests[lane]) {
                let source = usize::from(own.source as u8) % LANES;
                let value = match own.question {
                    BALLOT => votes,
                    _ if group >> source & 1 == 0 => 0,
                    _ => self.requests[source].value,
                };
                answer(own.thread, value);
            }
        }
        // Lanes that ask who is with them wait for any that may yet catch up, but not for a spin.
        while spins || self.waiting == before {
            let askers = lanes(self.waiting).map(|lane| self.requests[lane]);
            let Some(first) = askers.filter(|it| it.question == ACTIVE).min_by_key(|it| it.detail)
            else {
                break;
            };
            let group = self.alike(&first);
            self.waiting &= !group;
            lanes(group).for_each(|lane| answer(self.requests[lane].thread, group));
        }
    }
}
