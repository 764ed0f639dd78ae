//! What the engine needs from below and shows to the side: the back-end trait, a device's host
//! threads, and the events that observers get.

mod backend;
mod image;
mod observer;
mod origin;
mod stream;
mod thread_state;
pub mod waits;
pub mod workers;

pub use backend::{Backend, Foreign, Pages, PoolLimits, Properties};
pub use image::{
    Export, LoadContext, MAX_IMAGE, Module, Role, SharedLoad, Signature, Symbol, check_image_size,
};
pub use observer::{Change, Interests, MappedItem, Work};
pub(crate) use origin::RestoreOrigin;
pub use origin::{Origin, Site, Submission, enter_site};
pub use stream::{Recording, Signal, Stream};
pub use thread_state::BackendThreadState;
