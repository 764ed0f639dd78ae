//! What the passes find out about a kernel, and the descriptor that tells the runtime.

use std::ops::Range;

use davit_common::grid::{DESCRIPTOR_SUFFIX, Layout, Requests, VECTOR_ENTRIES, VERSION, flag};

use crate::llvm::{Module, Value};

pub struct Kernel {
    /// Its symbol.
    pub name: String,
    pub max_threads: u32,
    /// Where each is among the packed arguments.
    pub parameters: Vec<Range<usize>>,
    pub shared_bytes: u64,
    /// What all its entries keep in a frame.
    pub frame_bytes: usize,
    pub flags: u64,
    /// Whether it reads `threadIdx.y` or `threadIdx.z`.
    pub has_rows: bool,
    /// Those of its regions.
    pub instructions: usize,
    /// The first is site 1.
    pub sites: Vec<Site>,
    /// Why it has no vector entries.
    pub obstacle: Option<String>,
}

/// A place at which a thread can stop, and later go on.
#[derive(Clone, Copy)]
pub struct Site {
    pub role: Role,
    pub question: u32,
    /// That of the request, if it is a constant.
    pub detail: Option<u32>,
}

/// What vector code does at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It goes straight on.
    Passes,
    /// It seldom stops, and then the block goes on thread by thread.
    Parks,
    /// It goes on when every warp has come.
    Barrier,
    /// The head of a grid-stride loop, from which every warp takes one turn.
    Loop,
    /// Where the warps meet again after that loop.
    LoopEnd,
}

impl Role {
    /// Whether a region of vector code starts there.
    pub fn starts_region(self) -> bool {
        !matches!(self, Self::Passes | Self::Parks)
    }
}

impl Kernel {
    pub fn new(name: String, max_threads: u32) -> Self {
        let (parameters, shared_bytes, flags, has_rows, sites, obstacle) = Default::default();
        let frame_bytes = size_of::<Requests>();
        Self {
            name,
            max_threads,
            parameters,
            shared_bytes,
            frame_bytes,
            flags,
            has_rows,
            instructions: 0,
            sites,
            obstacle,
        }
    }

    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub fn site(&self, id: u32) -> Site {
        self.sites[id as usize - 1]
    }

    pub fn body_name(&self) -> String {
        format!("{}.body", self.name)
    }

    pub fn thread_name(&self) -> String {
        format!("{}.thread", self.name)
    }

    pub fn region_name(&self, site: u32) -> String {
        format!("{}.region.{site}", self.name)
    }

    /// Makes room in the frame, and returns its offset.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let start = self.frame_bytes.next_multiple_of(64);
        self.frame_bytes = start + bytes;
        start
    }

    /// Adds the descriptor. With their own slots, the vector entries need `frame_bytes`.
    pub fn describe(&self, module: &Module, vectors: &[(Value, Layout)], frame_bytes: usize) {
        let thread = module.function(&self.thread_name()).expect("every kernel has one");
        let head = [VERSION, self.max_threads, self.shared_bytes as u32, frame_bytes as u32];
        let mut fields = Vec::from(head.map(|it| module.i32(it)));
        fields.extend([module.i64(self.flags as i64), thread]);
        for place in 0..VECTOR_ENTRIES {
            let (entry, [packing, lanes, group]) =
                vectors.get(place).map_or((module.ptr().zero(), [0; 3]), |(entry, it)| {
                    (*entry, [it.packing as i64, it.lanes.into(), it.group.into()])
                });
            fields.extend([
                entry,
                module.i32(packing),
                module.int(16).int(lanes),
                module.int(16).int(group),
            ]);
        }
        let places = self.parameters.iter().flat_map(|it| [it.start, it.len()]);
        fields.extend(
            [self.parameters.len()].into_iter().chain(places).map(|it| module.i64(it as i64)),
        );
        module.add_constant(&format!("{}{DESCRIPTOR_SUFFIX}", self.name), module.record(&fields));
    }

    /// Says how it has been compiled, and why.
    pub fn explain(&self) -> String {
        let title = davit_common::demangle(&self.name);
        if let Some(obstacle) = &self.obstacle {
            let how = if self.has(flag::NEEDS_STACKS) {
                "on a fibre for each thread"
            } else {
                "thread by thread"
            };
            return format!("{title}: runs {how}, because {obstacle}");
        }
        let count = |role| self.sites.iter().filter(|it| it.role == role).count();
        let mut text = format!("{title}: vectorised across threads");
        match count(Role::Barrier) {
            0 => {}
            1 => text += ", and cut at its barrier",
            barriers => text += &format!(", and cut at its {barriers} barriers"),
        }
        if count(Role::Loop) > 0 {
            text += "; its grid-stride loop walks memory in order";
        }
        if count(Role::Parks) > 0 {
            text += "; a block goes on thread by thread if it spins, or if a mask names lanes that are elsewhere";
        }
        text
    }
}
