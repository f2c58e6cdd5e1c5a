//! Streams that do nothing until something depends on it. Stream 0 is the exception: libtorch's
//! operators run at once on an emulated GPU, so the stream that they share must too.

use std::collections::{HashMap, VecDeque};
use std::ptr;

use crate::Span;

/// A stream, and how many items of its work come first.
type Point = (usize, usize);

#[derive(Debug)]
pub(super) enum Work {
    Copy { to: Span, from: Span },
    Fill(Span, u8),
    Wait(Point),
}

#[derive(Debug, Default)]
struct Queue {
    done: usize,
    pending: VecDeque<Work>,
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    streams: HashMap<usize, Queue>,
    events: HashMap<usize, Point>,
    last_handle: usize,
}

impl Queues {
    pub fn create(&mut self) -> usize {
        self.last_handle += 1;
        self.last_handle
    }

    fn queue(&mut self, stream: usize) -> &mut Queue {
        self.streams.entry(stream).or_default()
    }

    fn end(&mut self, stream: usize) -> Point {
        let queue = self.queue(stream);
        (stream, queue.done + queue.pending.len())
    }

    /// # Safety
    /// The spans of `work` must be valid host memory until it has run.
    pub unsafe fn push(&mut self, stream: usize, work: Work) {
        self.queue(stream).pending.push_back(work);
        if stream == 0 {
            self.finish(stream);
        }
    }

    fn run_to(&mut self, (stream, count): Point) {
        while self.queue(stream).done < count {
            let queue = self.queue(stream);
            queue.done += 1;
            match queue.pending.pop_front() {
                // SAFETY: guaranteed to `push`.
                Some(Work::Copy { to, from }) => unsafe {
                    ptr::copy(from.address() as *const u8, to.address() as *mut u8, from.bytes());
                },
                // SAFETY: likewise.
                Some(Work::Fill(span, byte)) => unsafe {
                    ptr::write_bytes(span.address() as *mut u8, byte, span.bytes())
                },
                Some(Work::Wait(point)) => self.run_to(point),
                None => {}
            }
        }
    }

    pub fn finish(&mut self, stream: usize) {
        let end = self.end(stream);
        self.run_to(end);
    }

    pub fn finish_all(&mut self) {
        self.streams
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|stream| self.finish(stream));
    }

    pub fn record(&mut self, stream: usize) -> usize {
        let (event, end) = (self.create(), self.end(stream));
        self.events.insert(event, end);
        event
    }

    pub fn forget(&mut self, event: usize) {
        self.events.remove(&event);
    }

    pub fn wait(&mut self, stream: usize, event: usize) {
        // SAFETY: a wait has no spans.
        unsafe { self.push(stream, Work::Wait(self.events[&event])) }
    }

    pub fn reached(&mut self, event: usize, block: bool) -> bool {
        let point = self.events[&event];
        if block {
            self.run_to(point);
        }
        // A wait that is over is no work that could be late.
        while let Some(&Work::Wait((stream, count))) = self.queue(point.0).pending.front()
            && self.queue(stream).done >= count
        {
            let next = self.queue(point.0).done + 1;
            self.run_to((point.0, next));
        }
        self.queue(point.0).done >= point.1
    }
}
