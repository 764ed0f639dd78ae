//! A mapped pointer against a plain statement of the rules for attaching it. Its pointee may be mapped,
//! absent or null. After every construct both copies of the pointer must agree with the model.

use davit_engine::interface::*;
use davit_engine::*;

use super::mock::Mock;

/// What the step does, and bits that vary it.
pub type Step = (u8, u8);

#[derive(Default)]
struct Model {
    host: usize,
    device: usize,
    is_attached: bool,
    /// References to the pointer's own mapping, and to each of the two arrays.
    references: usize,
    pointees: [usize; 2],
}

fn range_of<T>(place: *mut T) -> HostRange {
    HostRange::new(HostAddr::of(place), size_of::<T>()).unwrap()
}

/// Panics if the engine ever disagrees with the rules.
pub fn check(steps: &[Step]) {
    let runtime = Mock::new().runtime();
    let device = &runtime.devices()[0];
    let (mut holder, mut arrays) = ([0usize; 2], [[0u8; 16]; 2]);
    let (holder, arrays) = (&raw mut holder, arrays.each_mut().map(|it| range_of(it)));
    let (pointer, mut model) = (holder.cast::<usize>(), Model::default());
    let there = |host: HostAddr| Context::with(|it| device.translate_pointer(host, host, it));
    let run = |operation, items: &[Item], attaches: &[Attach]| {
        let mut construct = Construct::default();
        construct.items.extend(items);
        construct.attaches.extend(attaches);
        // SAFETY: the items are this function's variables.
        Context::with(|it| unsafe { device.run(&operation, &construct, it) }).unwrap();
    };
    for &(kind, bits) in steps {
        let [copies, maps_pointee, is_always] = [1, 2, 4].map(|bit| bits & bit != 0);
        let whole = |direction| {
            Item::new(range_of(holder), if copies { direction } else { MapFlags::empty() })
        };
        let target = arrays.iter().position(|array| array.begin().0 == model.host);
        match kind % 7 {
            0 => {
                model.host = arrays.get(usize::from(bits % 3)).map_or(0, |array| array.begin().0);
                // SAFETY: it is our variable.
                unsafe { pointer.write(model.host) };
            }
            1 | 2 => {
                let listed = target.filter(|_| maps_pointee);
                let pointee = listed.map(|at| Item::new(arrays[at], MapFlags::empty()));
                let when = if is_always { When::Always } else { When::New };
                let attach =
                    Attach { pointer: range_of(pointer), pointee: HostAddr(model.host), when };
                let items: Vec<_> = [whole(MapFlags::TO)].into_iter().chain(pointee).collect();
                run(Operation::Enter, &items, &[attach]);

                let is_new = model.references == 0;
                let is_due =
                    is_always || is_new || listed.is_some_and(|at| model.pointees[at] == 0);
                listed.inspect(|&at| model.pointees[at] += 1);
                model.references += 1;
                model.is_attached &= !is_new;
                if is_due && target.is_some_and(|at| model.pointees[at] > 0) {
                    (model.device, model.is_attached) =
                        (there(HostAddr(model.host)).unwrap().0, true);
                } else if is_new || is_due && model.host == 0 {
                    model.device = model.host;
                }
            }
            3 => {
                run(Operation::Exit, &[whole(MapFlags::FROM)], &[]);
                if copies && model.references == 1 && !model.is_attached {
                    model.host = model.device;
                }
                model.references = model.references.saturating_sub(1);
            }
            4 => {
                let at = usize::from(bits % 2);
                run(Operation::Exit, &[Item::new(arrays[at], MapFlags::DELETE)], &[]);
                model.pointees[at] = 0;
            }
            5 => {
                let direction = if copies { MapFlags::TO } else { MapFlags::FROM };
                run(Operation::Update, &[Item::new(range_of(holder), direction)], &[]);
                if model.references > 0 && !model.is_attached {
                    let value = if copies { model.host } else { model.device };
                    (model.host, model.device) = (value, value);
                }
            }
            _ => {
                // The next new mapping gets these bytes.
                let junk = device.allocate(MemoryKind::Device, 16).unwrap();
                // SAFETY: the block is ours until it is freed.
                unsafe {
                    Place::Device(device, junk).fill(0xee, 16).unwrap();
                    device.free(junk, None).unwrap();
                }
            }
        }
        // SAFETY: the mock's memory is the host's.
        let read = |addr: usize| unsafe { HostAddr(addr).as_ptr::<usize>().read() };
        let on_device = there(HostAddr::of(holder)).map(|copy| read(copy.0));
        assert_eq!(on_device, (model.references > 0).then_some(model.device), "{kind} {bits}");
        assert_eq!(read(HostAddr::of(pointer).0), model.host, "{kind} {bits}");
    }
}
