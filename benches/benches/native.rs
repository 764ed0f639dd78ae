//! The C API of the installed library in `$DAVIT_PREFIX`: look-up, map, launch and submit.

mod common;

use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use libloading::Library;

type Opaque = *mut c_void;
type Map = extern "C" fn(i32, *const u8, usize, u32, Opaque) -> i32;

const BLOCK: usize = 256;
const LARGE: usize = 4 << 20;
const THREADS: [usize; 4] = [1, 2, 64, 1024];
const TO: u32 = 1;
const FROM: u32 = 2;
const ARG_POINTER: usize = 2;
const ARG_MAPPED: usize = 3;

macro_rules! functions {
    ($($name:ident: $type:ty;)*) => {
        let path = std::env::var("DAVIT_PREFIX").expect("run this with `make bench`") + "/lib/libdavit.so";
        // SAFETY: it is Davit's library, which stays loaded, and the types are its header's.
        let ($($name,)*) = unsafe {
            let library = Box::leak(Box::new(Library::new(path).unwrap()));
            ($(*library.get::<$type>(concat!("davit_", stringify!($name))).unwrap(),)*)
        };
    };
}

fn ok(status: i32) {
    assert_eq!(status, 0);
}

fn all(criterion: &mut Criterion) {
    functions! {
        map: Map;
        unmap: Map;
        translate: extern "C" fn(i32, *const u8, &mut Opaque) -> i32;
        image_load_file: extern "C" fn(i32, *const c_char, &mut Opaque) -> i32;
        image_kernel: extern "C" fn(Opaque, *const c_char, &mut Opaque) -> i32;
        launch: extern "C" fn(Opaque, *const c_void, &[usize; 2], usize, Opaque) -> i32;
        queue_of_thread: extern "C" fn(i32, &mut Opaque) -> i32;
        queue_synchronize: extern "C" fn(Opaque) -> i32;
    }
    let (mut image, mut kernel, mut queue, mut address) =
        (null_mut(), null_mut(), null_mut(), null_mut());
    let path = CString::new(common::kernels().into_os_string().into_encoded_bytes()).unwrap();
    ok(image_load_file(0, path.as_ptr(), &mut image)
        | image_kernel(image, c"touch".as_ptr(), &mut kernel)
        | queue_of_thread(0, &mut queue));

    // Mapped blocks alternate with gaps.
    let memory = vec![0u8; 2 * BLOCK * common::SIZES[3]].leak().as_mut_ptr();
    let (block, mut random) =
        (|index: usize| memory.wrapping_add(2 * BLOCK * index), fastrand::Rng::with_seed(1));
    let (mut group, mut mapped) = (criterion.benchmark_group("c"), 0);
    for size in common::SIZES {
        (mapped..size).for_each(|index| ok(map(0, block(index), BLOCK, TO, null_mut())));
        mapped = size;
        let mut measure = |name: &str, step: &mut dyn FnMut(*mut u8) -> i32| {
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                bencher.iter(|| ok(step(block(random.usize(..size)))))
            });
        };
        let map_and_unmap = |host: *mut u8| {
            map(0, host, BLOCK, TO, null_mut()) | unmap(0, host, BLOCK, FROM, null_mut())
        };
        measure("translate", &mut |host| translate(0, host, &mut address));
        measure("map+unmap, present", &mut |host| map_and_unmap(host));
        measure("map+unmap, new", &mut |host| map_and_unmap(host.wrapping_add(BLOCK)));
        measure("launch", &mut |host| {
            launch(kernel, null(), &[ARG_MAPPED, host.addr()], 1, null_mut())
        });
    }

    ok(translate(0, block(0), &mut address));
    let (submit, wait) = (
        || ok(launch(kernel, null(), &[ARG_POINTER, address.addr()], 1, queue)),
        || ok(queue_synchronize(queue)),
    );
    group.bench_function("submit a launch", |bencher| {
        bencher.iter_custom(|count| common::time_submits(count, submit, wait))
    });
    group.bench_function("launch round trip", |bencher| bencher.iter(|| (submit(), wait())));
    group.finish();

    // Each thread has a queue and data of its own. The large ranges are never touched.
    let (kernel, large) =
        (kernel.addr(), vec![0u8; LARGE * THREADS[3]].leak().as_mut_ptr().expose_provenance());
    let counters = vec![0u8; BLOCK * THREADS[3]].leak().as_mut_ptr().expose_provenance();
    let round_trip = |index: usize| {
        let (mut queue, args) = (null_mut(), [ARG_POINTER, counters + BLOCK * index]);
        ok(queue_of_thread(0, &mut queue));
        move || ok(launch(kernel as Opaque, null(), &args, 1, queue) | queue_synchronize(queue))
    };
    let map_and_unmap = |index: usize| {
        let host = (large + LARGE * index) as *const u8;
        move || ok(map(0, host, LARGE, 0, null_mut()) | unmap(0, host, LARGE, 0, null_mut()))
    };
    let mut group = criterion.benchmark_group("c threads");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for threads in THREADS {
        group.bench_function(BenchmarkId::new("submit and wait", threads), |bencher| {
            bencher.iter_custom(|count| common::time_on_threads(threads, count, round_trip))
        });
        group.bench_function(BenchmarkId::new("map+unmap, 4 MiB", threads), |bencher| {
            bencher.iter_custom(|count| common::time_on_threads(threads, count, map_and_unmap))
        });
    }
}

criterion_group!(name = benches; config = common::config(); targets = all);
criterion_main!(benches);
