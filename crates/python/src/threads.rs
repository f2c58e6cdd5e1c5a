//! Threads that make whole batches. They never take the GIL.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use nhop_sampler::{Prefetcher, SampleError, Seeds, Subgraph, SubgraphSampler};
use numpy::{PyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::buffers::{Buffer, Pool};
use crate::gather::gather;
use crate::graph::{Graph, Ids, raised, seeds};

/// How long a Ctrl-C may go unnoticed.
const PATIENCE: Duration = Duration::from_millis(20);

/// An attribute of the nodes or edges of one type, as rows of bytes.
#[derive(Clone, Copy)]
struct Table {
    bytes: &'static [u8],
    width: usize,
}

/// What a batch has of one type of node or edge.
struct Part {
    ids: Buffer,
    /// Of nodes, their seeds if subgraphs are disjoint; of edges, their sources and then their destinations.
    links: Buffer,
    per_hop: Vec<usize>,
    attributes: Vec<Buffer>,
}

type Numbers<'py> = Bound<'py, PyArray1<i64>>;
type PartArrays<'py> = (Numbers<'py>, Numbers<'py>, Vec<usize>, Vec<Bound<'py, PyArray1<u8>>>);

impl Part {
    fn into_arrays(self, py: Python<'_>) -> PyResult<PartArrays<'_>> {
        let attributes = self.attributes.into_iter().map(|rows| rows.into_array(py));
        Ok((
            self.ids.into_array(py)?,
            self.links.into_array(py)?,
            self.per_hop,
            attributes.collect::<PyResult<_>>()?,
        ))
    }
}

/// The parts of `subgraph`, the nodes' first, each with the rows of its `tables`.
fn parts(
    subgraph: &Subgraph,
    tables: &[Vec<Table>],
    pool: &Arc<Pool>,
) -> Result<Vec<Part>, SampleError> {
    let widened = |row: &u32| i64::from(*row);
    let nodes = subgraph.nodes.iter().map(|nodes| {
        let ids = pool.collect(nodes.ids.len(), nodes.ids.iter().map(|id| id.get().into()));
        (ids, pool.collect(nodes.seeds.len(), nodes.seeds.iter().map(widened)), &nodes.per_hop)
    });
    let edges = subgraph.edges.iter().map(|edges| {
        let (count, ends) = (edges.ids.len(), edges.sources.iter().chain(&edges.destinations));
        let ids = pool.collect(count, edges.ids.iter().map(|&id| id as i64));
        (ids, pool.collect(2 * count, ends.map(widened)), &edges.per_hop)
    });
    let mut parts = Vec::new();
    for ((ids, links, per_hop), tables) in nodes.chain(edges).zip(tables) {
        let (ids, mut attributes) = (ids?, Vec::new());
        for table in tables {
            let mut rows =
                pool.take::<u8>(ids.values::<i64>().len().saturating_mul(table.width))?;
            gather(table.bytes, table.width, ids.values(), rows.values_mut());
            attributes.push(rows);
        }
        parts.push(Part { ids, links: links?, per_hop: per_hop.clone(), attributes });
    }
    Ok(parts)
}

/// Answers requests in the order in which they are submitted. Dropping it ends its threads.
#[pyclass(module = "nhop.pyg._native")]
pub struct Threads {
    // Fields are dropped in this order: the threads learn that no request follows, are joined, and only then lose their tables.
    requests: Vec<mpsc::Sender<Seeds>>,
    answers: Mutex<Prefetcher<Result<Vec<Part>, SampleError>>>,
    _arrays: Vec<Py<PyAny>>,
    stop: Arc<AtomicBool>,
    node_counts: Vec<usize>,
    submitted: usize,
}

#[pymethods]
impl Threads {
    /// `arrays` has the tables of each type of node, and then those of each type of edge.
    #[new]
    fn new(
        graph: &Graph,
        arrays: Vec<Vec<PyReadonlyArray2<'_, u8>>>,
        count: std::num::NonZeroUsize,
    ) -> PyResult<Self> {
        let (node_counts, mut tables) = (graph.graph.node_counts().to_vec(), Vec::new());
        for (arrays, rows) in
            arrays.iter().zip(node_counts.iter().copied().chain(graph.graph.edge_counts()))
        {
            let table = |array: &PyReadonlyArray2<u8>| {
                if array.shape()[0] < rows || !array.is_c_contiguous() {
                    return Err(PyValueError::new_err(format!(
                        "an attribute lacks some of its {rows} rows"
                    )));
                }
                // SAFETY: `_arrays` keeps the memory until the threads have been joined. Python may write to it meanwhile,
                // as it may while torch's own threads read a tensor; the bytes are only copied.
                let bytes = unsafe { &*std::ptr::from_ref(array.as_slice()?) };
                Ok(Table { bytes, width: array.shape()[1] })
            };
            tables.push(arrays.iter().map(table).collect::<PyResult<Vec<_>>>()?);
        }
        let (stop, pool): (Arc<AtomicBool>, Arc<Pool>) = Default::default();
        let (mut requests, mut workers) = (Vec::new(), Vec::new());
        for _ in 0..count.get() {
            let sampler = SubgraphSampler::new(graph.graph.clone(), graph.sampling.clone())
                .map_err(raised)?;
            let (mut sampler, tables, pool) =
                (sampler.stopped_by(stop.clone()), tables.clone(), pool.clone());
            let (sender, receiver) = mpsc::channel();
            requests.push(sender);
            workers.push(move |_| {
                let seeds = receiver.recv().map_err(|_| SampleError::Stopped)?;
                parts(sampler.sample(&seeds)?, &tables, &pool)
            });
        }
        Ok(Self {
            requests,
            answers: Prefetcher::new(0..usize::MAX, workers).map_err(raised)?.into(),
            _arrays: arrays.iter().flatten().map(|array| array.as_any().clone().unbind()).collect(),
            stop,
            node_counts,
            submitted: 0,
        })
    }

    /// Asks for the batch of the seeds `nodes`, by type, at their `times`.
    fn submit(&mut self, nodes: Vec<Ids<'_>>, times: Option<Ids<'_>>, key: u64) -> PyResult<()> {
        let mut seeds = seeds(&self.node_counts, &nodes, key)?;
        if let Some(times) = times {
            seeds = seeds.at(times.as_slice()?.into()).map_err(raised)?;
        }
        // If the thread has ended, `take` says why.
        let _ = self.requests[self.submitted % self.requests.len()].send(seeds);
        self.submitted += 1;
        Ok(())
    }

    /// Waits for the oldest batch that was asked for.
    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<PartArrays<'py>>> {
        let answers = self.answers.get_mut().unwrap_or_else(PoisonError::into_inner);
        loop {
            if let Some(answer) = py.detach(|| answers.next_within(PATIENCE)) {
                let parts =
                    answer.unwrap_or(Err(SampleError::Stopped)).flatten().map_err(raised)?;
                return parts.into_iter().map(|part| part.into_arrays(py)).collect();
            }
            py.check_signals()?;
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
