//! Which blocks' lanes wait while a warp runs another, given the branches at which lanes may part.
//!
//! A warp always runs the earliest block in [`Order`] that has lanes, so lanes rejoin as soon as they
//! can. Where no lanes wait, a branch that they all take alike stays a branch. This is Moll and Hack's
//! partial linearisation (PLDI 2018).

use std::collections::BTreeSet;

use super::order::{Order, predecessors};

pub struct Flow {
    /// For each block, the later ones at which lanes may be waiting while it runs.
    pub waiting: Vec<BTreeSet<usize>>,
    /// Whether lanes may come to a block at different times, by different ways or after different turns.
    pub is_join: Vec<bool>,
    /// Whether the warp may come to a block with no lanes for it.
    pub may_be_empty: Vec<bool>,
    /// The first block that always has the same lanes.
    pub leader: Vec<usize>,
}

impl Flow {
    pub fn new(order: &Order, is_divergent: &[bool]) -> Self {
        let len = order.len();
        let mut flow = Self {
            waiting: vec![BTreeSet::new(); len],
            is_join: vec![false; len],
            may_be_empty: vec![false; len],
            leader: Vec::new(),
        };
        let mut block = 0;
        while block < len {
            let successors = &order.successors[block];
            let mut ways: Vec<_> =
                successors.chunks(if is_divergent[block] { 2 } else { 1 }).collect();
            ways.extend((successors.is_empty() || flow.may_be_empty[block]).then_some(&[][..]));
            let changed = ways.into_iter().filter_map(|targets| flow.follow(block, targets)).min();
            // A loop is gone through again if its header has learnt anything.
            block = changed.unwrap_or(len).min(block + 1);
        }
        flow.find_leaders(order, is_divergent);
        flow
    }

    /// Where the warp goes when a block's lanes have gone to `targets`. `None` is the end.
    pub fn next(&self, block: usize, targets: &[usize]) -> Option<usize> {
        self.waiting[block].first().into_iter().chain(targets).copied().min()
    }

    /// Returns the next block, if this way to it adds anything.
    fn follow(&mut self, block: usize, targets: &[usize]) -> Option<usize> {
        for &target in targets {
            self.is_join[target] |= self.waiting[block].contains(&target);
        }
        let next = self.next(block, targets)?;
        let before = (self.waiting[next].len(), self.may_be_empty[next]);
        let others: Vec<_> =
            self.waiting[block].iter().chain(targets).copied().filter(|&it| it != next).collect();
        self.waiting[next].extend(others);
        self.may_be_empty[next] |= targets != [next];
        (before != (self.waiting[next].len(), self.may_be_empty[next])).then_some(next)
    }

    fn find_leaders(&mut self, order: &Order, is_divergent: &[bool]) {
        self.leader.push(0);
        for (block, sources) in predecessors(&order.successors).iter().enumerate().skip(1) {
            let parent = order.parent[block];
            let leader = if let Some(body) = order.loop_headed_by(block) {
                let mut exits = body
                    .clone()
                    .flat_map(|it| &order.successors[it])
                    .filter(|it| !body.contains(it));
                exits.all(|&it| !self.is_join[it]).then(|| self.leader[parent])
            } else if order.all_arrive(parent, block) && !order.is_fatal[block] {
                self.may_be_empty[block] = false;
                // All that entered a loop come out of it, although fewer may run its last turn.
                let has_left = order.loop_headed_by(parent).is_some_and(|it| !it.contains(&block));
                Some(self.leader[if has_left { order.parent[parent] } else { parent }])
            } else {
                let first = self.leader[sources[0]];
                let is_alike =
                    sources.iter().all(|&it| self.leader[it] == first && !is_divergent[it]);
                let is_in_reach = order.innermost_loop(first).is_none_or(|it| it.contains(&block));
                (is_alike && is_in_reach && !self.is_join[block]).then_some(first)
            };
            self.leader.push(leader.unwrap_or(block));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flow(graph: &[Vec<usize>], divergent: usize) -> Flow {
        let (order, nodes) = Order::new(graph);
        assert!(nodes.is_sorted());
        Flow::new(&order, &nodes.iter().map(|&it| it == divergent).collect::<Vec<_>>())
    }

    #[test]
    fn a_uniform_branch_inside_a_divergent_one_makes_no_join() {
        let flow = flow(&[vec![1, 5], vec![2, 3], vec![4], vec![4], vec![5], vec![]], 0);
        assert_eq!(flow.is_join, [false, false, false, false, false, true]);
        assert_eq!(flow.leader, [0, 1, 1, 1, 1, 0]);
        assert_eq!(flow.may_be_empty, [false, true, false, false, false, false]);
        assert_eq!((flow.next(1, &[3]), flow.next(1, &[])), (Some(3), Some(5)));
    }

    #[test]
    fn lanes_that_leave_a_loop_early_wait_at_its_exit() {
        let graph = [vec![1], vec![2], vec![1, 3], vec![]];
        let (divergent, uniform) = (flow(&graph, 2), flow(&graph, 9));
        assert_eq!((divergent.is_join[3], divergent.leader), (true, vec![0, 1, 1, 0]));
        assert_eq!(divergent.waiting[1], [3].into());
        assert_eq!((uniform.is_join[3], uniform.leader), (false, vec![0; 4]));
    }
}
