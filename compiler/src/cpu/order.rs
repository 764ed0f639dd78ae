//! The order in which a warp goes through a function's blocks.
//!
//! Every edge but a loop's back edge goes forward. A loop's blocks are together, and so are those
//! that a block dominates within its loop. Blocks are known by their places in this order.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::llvm::{Block, Op, Value};

pub struct Order {
    pub successors: Vec<Vec<usize>>,
    /// The immediate dominator, or if that is in loops which this block is not, the outermost's header.
    pub parent: Vec<usize>,
    /// Outer ones come before those inside them. A loop's first block is its header.
    pub loops: Vec<Range<usize>>,
    /// Whether a block ends the launch, so that it does not matter where its lanes would have gone.
    pub is_fatal: Vec<bool>,
}

fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut is_seen, mut stack) =
        (Vec::new(), vec![false; successors.len()], vec![(0, 0)]);
    is_seen[0] = true;
    while let Some((node, done)) = stack.pop() {
        let Some(&next) = successors[node].iter().rev().nth(done) else {
            order.push(node);
            continue;
        };
        stack.push((node, done + 1));
        if !std::mem::replace(&mut is_seen[next], true) {
            stack.push((next, 0));
        }
    }
    order.reverse();
    order
}

/// The graph of these nodes, by their places among them.
fn renumber(successors: &[Vec<usize>], nodes: &[usize]) -> (Vec<Vec<usize>>, Vec<usize>) {
    let mut places = vec![0; successors.len()];
    nodes.iter().enumerate().for_each(|(place, &node)| places[node] = place);
    (
        nodes.iter().map(|&node| successors[node].iter().map(|&it| places[it]).collect()).collect(),
        places,
    )
}

pub fn predecessors(successors: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut all = vec![Vec::new(); successors.len()];
    for (node, successors) in successors.iter().enumerate() {
        successors.iter().for_each(|&it| all[it].push(node));
    }
    all
}

/// In a reducible graph in reverse postorder, forward edges alone decide them.
fn dominators(predecessors: &[Vec<usize>]) -> Vec<usize> {
    let mut dominators = Vec::new();
    for (node, predecessors) in predecessors.iter().enumerate() {
        let common = |mut a: usize, mut b: usize| {
            while a != b {
                (a, b) = (dominators[a.max(b)], a.min(b));
            }
            a
        };
        let dominator = predecessors.iter().copied().filter(|&it| it < node).reduce(common);
        dominators.push(dominator.unwrap_or(0));
    }
    dominators
}

/// For each node the headers of its loops, from the outermost.
fn nests(predecessors: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut nests = vec![Vec::new(); predecessors.len()];
    for header in 0..predecessors.len() {
        let mut next: Vec<_> =
            predecessors[header].iter().copied().filter(|&it| it >= header).collect();
        nests[header].extend((!next.is_empty()).then_some(header));
        while let Some(node) = next.pop() {
            if nests[node].last() != Some(&header) {
                assert!(node > header, "a loop has two entries");
                nests[node].push(header);
                next.extend(&predecessors[node]);
            }
        }
    }
    nests
}

impl Order {
    /// Orders a reducible graph that starts at node 0, and returns the nodes that can be reached.
    pub fn new(successors: &[Vec<usize>]) -> (Self, Vec<usize>) {
        let reached = reverse_postorder(successors);
        let (successors, _) = renumber(successors, &reached);
        let predecessors = predecessors(&successors);
        let (mut parents, nests) = (dominators(&predecessors), nests(&predecessors));
        let mut children = vec![Vec::new(); reached.len()];
        for node in 1..reached.len() {
            let left = nests[parents[node]].iter().find(|header| !nests[node].contains(header));
            parents[node] = left.copied().unwrap_or(parents[node]);
            children[parents[node]].push((left.is_some(), node));
        }
        let (mut nodes, mut stack) = (Vec::new(), vec![0]);
        while let Some(node) = stack.pop() {
            nodes.push(node);
            children[node].sort_unstable();
            stack.extend(children[node].iter().rev().map(|it| it.1));
        }
        let (successors, places) = renumber(&successors, &nodes);
        let extent = |&header: &usize| {
            let len = nodes[places[header]..]
                .iter()
                .take_while(|&&it| nests[it].contains(&header))
                .count();
            (len > 0).then(|| places[header]..places[header] + len)
        };
        let order = Self {
            is_fatal: vec![false; nodes.len()],
            successors,
            parent: nodes.iter().map(|&it| places[parents[it]]).collect(),
            loops: nodes.iter().filter_map(extent).collect(),
        };
        (order, nodes.iter().map(|&it| reached[it]).collect())
    }

    /// The same for a function, and its blocks.
    pub fn of(function: Value) -> (Self, Vec<Block>) {
        let blocks = function.blocks();
        let numbers: FxHashMap<_, _> = blocks.iter().copied().zip(0..).collect();
        let successors = |block: &Block| block.successors().iter().map(|it| numbers[it]).collect();
        let (order, nodes) = Self::new(&blocks.iter().map(successors).collect::<Vec<_>>());
        let blocks: Vec<_> = nodes.into_iter().map(|it| blocks[it]).collect();
        let is_fatal = blocks.iter().map(|it| it.terminator().op() == Op::Unreachable).collect();
        (Self { is_fatal, ..order }, blocks)
    }

    pub fn len(&self) -> usize {
        self.successors.len()
    }

    pub fn loop_headed_by(&self, header: usize) -> Option<&Range<usize>> {
        self.loops.binary_search_by_key(&header, |it| it.start).ok().map(|it| &self.loops[it])
    }

    pub fn innermost_loop(&self, block: usize) -> Option<&Range<usize>> {
        self.loops.iter().rfind(|it| it.contains(&block))
    }

    /// Whether every lane that is in one of the blocks from `start` on comes to `end`.
    pub fn all_arrive(&self, start: usize, end: usize) -> bool {
        let stays = |it: &usize| (start..=end).contains(it) || self.is_fatal[*it];
        (start..end).all(|block| {
            self.successors[block].iter().all(stays)
                && (self.is_fatal[block] || !self.successors[block].is_empty())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_s_blocks_come_before_its_exits() {
        // 1 heads a loop that 2 leaves for 3 and the latch 4 leaves for 5. Nothing reaches 6.
        let graph = [vec![1], vec![2], vec![3, 4], vec![5], vec![1, 5], vec![], vec![5]];
        let (order, nodes) = Order::new(&graph);
        assert_eq!(nodes, [0, 1, 2, 4, 3, 5]);
        assert_eq!((order.loops.len(), order.loop_headed_by(1)), (1, Some(&(1..4))));
        assert_eq!(order.parent, [0, 0, 1, 2, 1, 1]);
        assert!(order.all_arrive(1, 5) && !order.all_arrive(1, 4));
    }
}
