//! Writes that replace inner nodes: a split, an insert across a fence, unlinking emptied
//! nodes, and any write whose slot is frozen. The rules cited are in [`super`].
//!
//! A writer that meets frozen slots does not find out what their freezer wanted. It makes
//! its own copy with its own change, and whichever swap comes second fails and starts over.

use smallvec::{SmallVec, smallvec};

use super::leaf::{Leaf, LeafBuilder, LeafRead};
use super::node::{Child, Inner, Link, TOP};
use super::{Local, Record, Span, Table};
use crate::raw::reclaim::{Guard, NodeBox};

#[derive(Clone, Copy)]
pub(super) enum Change {
    Insert(Record),
    Remove(Record),
    /// Unlink the bottom node that holds this span, if it is empty.
    Tidy(Span),
}

pub(super) enum Outcome {
    Done,
    Overlaps(Record),
    /// Another write won; nothing has changed.
    Stale,
}

impl Outcome {
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done)
    }
}

/// The children of one node in the making, which may be too many for it.
type Children = SmallVec<[Child; 18]>;
/// What replaces one node: nothing, one node or two.
type Pieces = SmallVec<[Child; 2]>;

/// A node and its height, which is 0 for a leaf.
type Node = (Link, usize);

/// One attempt at a change.
struct Rebuild<'a, const W: usize> {
    change: Change,
    span: Span,
    /// Where the writer that we last lost to was working.
    rival: Option<Span>,
    /// Whether the bottom nodes that we make are spread.
    spreads: bool,
    guard: &'a Guard,
    local: &'a mut Local<W>,
    /// The nodes that we made, to free if the attempt fails.
    made: SmallVec<[Node; 8]>,
    /// The nodes that they replace, to retire if it succeeds.
    replaced: SmallVec<[Node; 8]>,
}

impl<const W: usize> Table<W> {
    #[cold]
    pub(super) fn rebuild(
        &self,
        change: Change,
        rival: Option<Span>,
        guard: &Guard,
        local: &mut Local<W>,
    ) -> Outcome {
        let (Change::Insert(Record { span, .. })
        | Change::Remove(Record { span, .. })
        | Change::Tidy(span)) = change;
        // Do not freeze a wide part of the tree only to refuse.
        if let (Change::Insert(_), Some(other)) = (change, self.first_in(span, guard, None)) {
            return Outcome::Overlaps(other);
        }
        let spreads = rival.is_some() || !matches!(change, Change::Insert(_));
        let (made, replaced) = (SmallVec::new(), SmallVec::new());
        let mut rebuild = Rebuild { change, span, rival, spreads, guard, local, made, replaced };
        let result = rebuild.attempt(self);
        rebuild.finish(result.is_ok());
        result.err().unwrap_or(Outcome::Done)
    }
}

impl<'a, const W: usize> Rebuild<'a, W> {
    fn attempt(&mut self, table: &Table<W>) -> Result<(), Outcome> {
        // Descend to the lowest node whose territory holds the whole span.
        let mut path = SmallVec::<[(Link, usize); 8]>::new();
        let mut link = table.root.load();
        loop {
            let node = self.inner(link);
            let index = node.index_of(self.span.begin);
            // A fence between the rival and us has to fall inside the leaf's territory.
            self.rival = self.rival.filter(|rival| {
                node.index_of(rival.begin) == index
                    && rival.end.max(self.span.end) <= node.fences.get(index)
            });
            if node.height == 1 || node.fences.get(index) < self.span.end {
                break;
            }
            path.push((link, index));
            link = node.slot(link, index).load().thawed();
        }
        let mut children = self.rewrite(link, true)?;

        // Climb until one slot can take the result.
        while let Some((parent_link, index)) = path.pop() {
            let parent = self.inner(parent_link);
            let pieces = self.pack(parent.height - 1, &children);
            if let [only] = pieces[..] {
                match parent.slot(parent_link, index).swap(link, only.link) {
                    Ok(()) => return Ok(()),
                    Err(found) if found.thawed() != link => return Err(Outcome::Stale),
                    Err(_frozen) => {}
                }
            }
            children = self.freeze(parent_link);
            let old = children.remove(index);
            if old.link != link {
                return Err(Outcome::Stale);
            }
            children.insert_many(index, ending_at(pieces, old.fence));
            link = parent_link;
        }
        let root = self.new_root(self.inner(link).height, &children);
        table.root.swap(link, root).map_err(|_| Outcome::Stale)
    }

    fn inner(&self, link: Link) -> &'a Inner<W> {
        // SAFETY: callers pass links read under the guard, from the root slot or a node
        // above the bottom.
        unsafe { link.inner(self.guard) }
    }

    /// Freezes a node that is to be replaced (rule 3), and returns its final children.
    fn freeze(&mut self, link: Link) -> Children {
        let node = self.inner(link);
        self.replaced.push((link, node.height));
        // Ranges that are only ever added, in order, leave dense nodes behind them.
        self.spreads |= node.is_spread() && node.slots().count() < W;
        let child = |(index, slot): (usize, &super::Slot)| Child {
            fence: node.fences.get(index),
            link: slot.freeze(),
        };
        node.slots().enumerate().map(child).collect()
    }

    /// The node's children with the change applied. An inserted record goes to the leaf that
    /// holds its begin, and the fences that it would straddle move to its end (rule 2).
    fn rewrite(&mut self, link: Link, holds_begin: bool) -> Result<Children, Outcome> {
        let node = self.inner(link);
        let touched = node.index_of(self.span.begin)..=node.index_of(self.span.end - 1);
        let old = self.freeze(link);
        // A full node that is mostly empty leaves sheds them rather than splitting.
        let is_empty = |child: &Child| child.link == Link::EMPTY;
        let shed = old.len() == W && 2 * old.iter().filter(|child| is_empty(child)).count() > W;
        self.spreads |= shed;

        let mut new = Children::new();
        for (index, child) in old.into_iter().enumerate() {
            if !touched.contains(&index) {
                new.extend((!(shed && is_empty(&child))).then_some(child));
                continue;
            }
            let holds_begin = holds_begin && index == *touched.start();
            let pieces = if node.height == 1 {
                self.rewrite_leaf(child, holds_begin)?
            } else {
                let children = self.rewrite(child.link, holds_begin)?;
                self.pack(node.height - 1, &children)
            };
            let fence = if holds_begin { child.fence.max(self.span.end) } else { child.fence };
            new.extend(ending_at(pieces, fence));
        }
        if new.iter().all(is_empty) {
            new.clear();
        }
        Ok(new)
    }

    fn rewrite_leaf(&mut self, child: Child, holds_begin: bool) -> Result<Pieces, Outcome> {
        // SAFETY: read from a bottom node, under the guard.
        let leaf = unsafe { LeafRead::<W>::of(child.link, self.guard) };
        // If it has been reused, the node that we froze was replaced before that.
        let mut records = LeafRead::records(leaf).ok_or(Outcome::Stale)?;
        let at = records.partition_point(|record| record.span.end <= self.span.begin);
        match (self.change, records.get(at)) {
            (Change::Insert(_), Some(&next)) if next.span.begin < self.span.end => {
                return Err(Outcome::Overlaps(next));
            }
            (Change::Insert(record), _) if holds_begin => records.insert(at, record),
            // The span reaches into this leaf. If it is empty it may have no territory left.
            (Change::Insert(_), _) => return Ok(leaf.map(|_| child).into_iter().collect()),
            (Change::Remove(record), Some(&found)) if found == record => drop(records.remove(at)),
            (Change::Remove(_), _) => return Err(Outcome::Stale),
            (Change::Tidy(_), _) => return Ok(smallvec![child]),
        }
        self.replaced.push((child.link, 0));

        let Some(fence) = self.split_point(&records, at) else {
            return Ok(smallvec![self.new_leaf(&records, TOP)]);
        };
        let (low, high) = records.split_at(records.partition_point(|r| r.span.end <= fence));
        Ok(smallvec![self.new_leaf(low, fence), self.new_leaf(high, TOP)])
    }

    /// Where to divide a leaf that is too full, or that two writers are fighting over.
    /// `at` is the index of the change.
    fn split_point(&self, records: &[Record], at: usize) -> Option<usize> {
        if records.len() > W {
            // A run of ascending or descending inserts leaves full leaves behind it.
            let cut = if at == 0 || at == W { at.max(1) } else { records.len() / 2 };
            return Some(roundest(records[cut - 1].span.end, records[cut].span.begin));
        }
        let (ours, theirs) = (self.span, self.rival?);
        let (low, high) = (ours.end.min(theirs.end), ours.begin.max(theirs.begin));
        let point = (low <= high).then(|| roundest(low, high))?;
        let straddled = records.iter().find(|record| record.span.holds(point));
        Some(straddled.map_or(point, |record| record.span.begin))
    }

    fn new_leaf(&mut self, records: &[Record], fence: usize) -> Child {
        let mut link = Link::EMPTY;
        if !records.is_empty() {
            let builder = LeafBuilder::new(&mut self.local.leaves);
            records.iter().enumerate().for_each(|(index, &record)| builder.set(index, record));
            link = builder.into_link();
            self.made.push((link, 0));
        }
        Child { fence, link }
    }

    /// Puts `children` into as few new nodes as will hold them.
    fn pack(&mut self, height: usize, children: &[Child]) -> Pieces {
        let mut cut = children.len();
        if cut > W {
            // As for leaves, but with room to spare on both sides, which bounds the height.
            let least = (cut / 4).max(2);
            let at = children.partition_point(|child| child.fence <= self.span.begin);
            cut = at.clamp(least, cut - least);
        }
        let (low, high) = children.split_at(cut);
        let node = |children: &[Child]| {
            let fence = children.last()?.fence;
            let link = Inner::<W>::link(
                height,
                height == 1 && self.spreads,
                children,
                &mut self.local.inners,
            );
            self.made.push((link, height));
            Some(Child { fence, link })
        };
        [low, high].into_iter().filter_map(node).collect()
    }

    fn new_root(&mut self, height: usize, children: &[Child]) -> Link {
        match children {
            [] => self.new_root(1, &[Child { fence: TOP, link: Link::EMPTY }]),
            [only] if height > 1 => only.link,
            _ => match self.pack(height, children)[..] {
                [only] => only.link,
                ref halves => self.new_root(height + 1, halves),
            },
        }
    }

    /// Takes back the nodes that our swap has unlinked, or else those that it did not link.
    fn finish(self, has_succeeded: bool) {
        let Local { leaves, inners, .. } = self.local;
        for (link, height) in if has_succeeded { self.replaced } else { self.made } {
            // SAFETY: they are ours (rule 5), came from `NodeBox`es, and the height gives the type.
            // An inner node does not own its children.
            unsafe {
                match link.pointer().filter(|_| height > 0) {
                    None => Leaf::recycle(link, leaves),
                    Some(node) if has_succeeded => inners.retire(node),
                    Some(node) => inners.give(NodeBox::from_raw(node)),
                }
            }
        }
    }
}

/// Gives the last of `pieces` the fence of the node that they replace.
fn ending_at(mut pieces: Pieces, fence: usize) -> Pieces {
    if let Some(last) = pieces.last_mut() {
        last.fence = fence;
    }
    pieces
}

/// The address in `low..=high` with the most trailing zeros. Allocations are least likely to
/// straddle it, and it falls between the heaps of two threads.
fn roundest(low: usize, high: usize) -> usize {
    let differing = (low - 1) ^ high;
    high & !((1 << differing.ilog2()) - 1)
}
