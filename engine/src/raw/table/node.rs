//! The tree's inner nodes and the tagged words that link them. The rules cited are in [`super`].

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;

use super::search::Keys;
use crate::base::sync::{self, AtomicUsize, Tracked};
use crate::raw::reclaim::{Guard, NodeBox, Recycler};

/// Fills the unused keys of a node. No span reaches this address.
pub(super) const TOP: usize = usize::MAX;

/// The content of a slot: a child or nothing, the frozen mark, and a leaf's generation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(usize);

impl Link {
    const FROZEN: usize = 1;
    /// The child is a spread node. Saying so here spares a descent a dependent load.
    const SPREAD: usize = 2;
    const TAG_SHIFT: u32 = 48;
    pub const TAGS: usize = 1 << (usize::BITS - Self::TAG_SHIFT);
    const ADDRESS: usize = (1 << Self::TAG_SHIFT) - 64;
    /// An empty leaf.
    pub const EMPTY: Self = Self(0);

    #[inline]
    pub fn to<T>(node: NodeBox<T>) -> Self {
        let addr = node.into_raw().as_ptr().expose_provenance();
        assert!(addr & !Self::ADDRESS == 0, "the system gave a node an address of over 48 bits");
        Self(addr)
    }

    #[inline]
    pub fn tagged(self, tag: usize) -> Self {
        Self(self.0 | tag << Self::TAG_SHIFT)
    }

    #[inline]
    pub fn tag(self) -> usize {
        self.0 >> Self::TAG_SHIFT
    }

    #[inline]
    pub fn is_frozen(self) -> bool {
        self.0 & Self::FROZEN != 0
    }

    #[inline]
    pub fn thawed(self) -> Self {
        Self(self.0 & !Self::FROZEN)
    }

    #[inline]
    pub fn pointer<T>(self) -> Option<NonNull<T>> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.0 & Self::ADDRESS))
    }

    /// # Safety
    /// The link was read from the root slot, or a node above the bottom, under `guard`.
    #[inline]
    pub unsafe fn inner<const W: usize>(self, _guard: &Guard) -> &Inner<W> {
        // SAFETY: such links are never empty, and rule 5 keeps the node alive.
        unsafe { self.pointer().unwrap_unchecked().as_ref() }
    }
}

/// An atomic [`Link`]. Every access is `SeqCst`: the linearization argument orders accesses
/// to different slots, and on x86-64 and AArch64 these loads and swaps cost nothing extra.
pub(super) struct Slot(AtomicUsize);

impl Slot {
    pub fn new(link: Link) -> Self {
        Self(AtomicUsize::new(link.0))
    }

    #[inline]
    pub fn load(&self) -> Link {
        Link(self.0.load(SeqCst))
    }

    /// Replaces `old`, unless the slot is frozen or holds something else.
    #[inline]
    pub fn swap(&self, old: Link, new: Link) -> Result<(), Link> {
        self.0.compare_exchange(old.thawed().0, new.0, SeqCst, SeqCst).map(drop).map_err(Link)
    }

    /// Fixes the slot's child for good, and returns it.
    pub fn freeze(&self) -> Link {
        Link(self.0.fetch_or(Link::FROZEN, SeqCst)).thawed()
    }
}

/// A child, and the address at which its next sibling's territory starts.
#[derive(Clone, Copy)]
pub(super) struct Child {
    pub fence: usize,
    pub link: Link,
}

/// Words from one slot of a spread node to the next.
const PITCH: usize = if cfg!(loom) { 1 } else { 8 };

/// A node whose children are leaves if its height is 1, and inner nodes otherwise.
///
/// Its slots lie side by side, so that a look-up fetches them along with the fences. Once records
/// are removed below it, writers are likely to keep coming, and its replacement is *spread*: each
/// slot has a cache line, so that writers to different leaves do not disturb each other.
#[repr(C, align(64))]
pub(super) struct Inner<const W: usize> {
    /// The last child's fence is [`TOP`]: the ancestors know where it ends.
    pub fences: Keys<W>,
    slots: [[Slot; W]; PITCH],
    len: usize,
    pub height: usize,
    is_spread: bool,
    tracked: Tracked,
}

impl<const W: usize> Default for Inner<W> {
    fn default() -> Self {
        let slots = std::array::from_fn(|_| std::array::from_fn(|_| Slot::new(Link::EMPTY)));
        Self {
            fences: Keys::new(|_| TOP),
            slots,
            len: 1,
            height: 1,
            is_spread: false,
            tracked: Tracked::default(),
        }
    }
}

impl<const W: usize> Inner<W> {
    /// Makes a node.
    pub fn link(
        height: usize,
        is_spread: bool,
        children: &[Child],
        supply: &mut Recycler<Self>,
    ) -> Link {
        let (mut node, len) = (supply.take(), children.len());
        assert!((1..=W).contains(&len));
        node.tracked.write();
        node.fences = Keys::new(|i| if i + 1 < len { children[i].fence } else { TOP });
        (node.len, node.height, node.is_spread) = (len, height, is_spread);
        let slots =
            node.slots.as_flattened_mut().iter_mut().step_by(if is_spread { PITCH } else { 1 });
        slots.zip(children).for_each(|(slot, child)| *slot = Slot::new(child.link));
        Link(Link::to(node).0 | if is_spread { Link::SPREAD } else { 0 })
    }

    #[inline]
    pub fn keys(&self) -> &Keys<W> {
        self.tracked.read();
        &self.fences
    }

    /// In a large table the node is cold, and the miss on a slot would follow that on the keys.
    #[inline]
    pub fn prefetch(&self) {
        sync::prefetch(&self.slots[0]);
    }

    /// The index of the child whose territory holds `addr`, which is below [`TOP`].
    #[inline]
    pub fn index_of(&self, addr: usize) -> usize {
        self.keys().rank(addr)
    }

    #[inline]
    pub fn is_spread(&self) -> bool {
        self.is_spread
    }

    /// `link` is the one that led to this node.
    #[inline]
    pub fn slot(&self, link: Link, index: usize) -> &Slot {
        &self.slots.as_flattened()[if link.0 & Link::SPREAD == 0 { index } else { index * PITCH }]
    }

    /// Reads one of its slots.
    #[inline]
    pub fn load(&self, slot: &Slot) -> Link {
        self.tracked.read();
        slot.load()
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.tracked.read();
        self.slots
            .as_flattened()
            .iter()
            .step_by(if self.is_spread { PITCH } else { 1 })
            .take(self.len)
    }
}
