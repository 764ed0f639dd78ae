//! Queues that forward to a stream. This one is as late as it may be: it does only the work that
//! somebody waits for.

use std::sync::Arc;

use davit_engine::backend::*;
use davit_engine::*;
use loom::sync::Mutex;

use crate::mock::{INCREMENT, Mock};
use crate::{explore, race};

/// The commands that it has been given, and how many are done.
#[derive(Clone, Default)]
struct Lazy(Arc<Mutex<(usize, usize)>>);

impl Lazy {
    fn done(&self) -> usize {
        self.0.lock().unwrap().1
    }
}

// SAFETY: it touches no memory.
unsafe impl Stream for Lazy {
    fn handle(&self) -> usize {
        1
    }

    fn is_prompt(&self, _: &Command) -> bool {
        true
    }

    unsafe fn start(&self, _: &Command, _: &[Value]) -> Result<()> {
        self.0.lock().unwrap().0 += 1;
        Ok(())
    }

    fn record(&self, _: &Recording) -> Result<Arc<dyn Signal>> {
        unreachable!("the models use no event")
    }

    fn wait_for(&self, _: &dyn Signal) -> Result<bool> {
        unreachable!("the models use no event")
    }

    fn call(&self, _: Box<dyn FnOnce(Result<()>) + Send>) -> Result<()> {
        unreachable!("the models notify nobody")
    }

    fn query(&self) -> Result<bool> {
        let counts = self.0.lock().unwrap();
        Ok(counts.0 == counts.1)
    }

    fn synchronize(&self) -> Result<()> {
        let mut counts = self.0.lock().unwrap();
        counts.1 = counts.0;
        Ok(())
    }
}

fn launch(queue: &Queue) {
    // SAFETY: the stream runs nothing.
    unsafe { queue.launch(INCREMENT, Geometry::default(), std::iter::empty()) };
}

/// The queue has forwarded one command.
fn model(body: fn(&Arc<Queue>, &Lazy)) {
    explore(2, move || {
        let (mock, stream) = (Mock::new(), Lazy::default());
        mock.ledger().stream = Some(Box::new(stream.clone()));
        let queue = Arc::new(Queue::new(&mock.runtime().devices()[0]));
        launch(&queue);
        body(&queue, &stream);
        mock.workers().stop();
    });
}

#[test]
fn a_synchronize_does_not_count_what_is_forwarded_behind_it() {
    model(|queue, stream| {
        race(queue, launch, |queue| queue.synchronize().unwrap());
        assert!(stream.done() >= 1);
        queue.synchronize().unwrap();
        assert_eq!(stream.done(), 2);
    });
}

#[test]
fn a_callback_waits_for_the_stream_and_holds_back_what_follows() {
    model(|queue, stream| {
        let seen = stream.clone();
        queue.call(move |_| match *seen.0.lock().unwrap() {
            (1, 1) => Ok(()),
            counts => Err(Error::invalid(format!("the callback saw {counts:?}"))),
        });
        launch(queue);
        assert_eq!((queue.synchronize(), stream.done()), (Ok(()), 2));
    });
}
