//! A graph with the way that it is sampled, and requests to sample it.

use std::sync::Arc;

use nhop_graph::GraphError;
use nhop_sampler::{Fanout, HeteroGraph, Key, SampleError, Seeds, SubgraphSampling, TypedEdges};
use numpy::PyReadonlyArray1;
use pyo3::exceptions::{PyIndexError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pub type Ids<'py> = PyReadonlyArray1<'py, i64>;

/// The types of its two ends, its sources and destinations, and its weights and times.
type EdgeType<'py> =
    ([usize; 2], [Ids<'py>; 2], Option<PyReadonlyArray1<'py, f32>>, Option<Ids<'py>>);

/// `error` as the kind of exception that Python has for it.
pub fn raised(error: impl Into<SampleError>) -> PyErr {
    match error.into() {
        SampleError::TooManyEdges => PyValueError::new_err(
            "a batch has 2^31 edges or more; lower batch_size or num_neighbors",
        ),
        error @ SampleError::NoSuchNode { .. } => PyIndexError::new_err(error.to_string()),
        error @ SampleError::Graph(GraphError::Memory(_)) => {
            PyMemoryError::new_err(error.to_string())
        }
        error @ (SampleError::Cuda(_) | SampleError::Spawn(_) | SampleError::Panicked(_)) => {
            PyRuntimeError::new_err(error.to_string())
        }
        error => PyValueError::new_err(error.to_string()),
    }
}

/// The seeds `nodes`, by type, of a graph with those `node_counts`.
pub fn seeds(node_counts: &[usize], nodes: &[Ids], key: u64) -> PyResult<Seeds> {
    let nodes = nodes.iter().map(Ids::as_slice).collect::<Result<Vec<_>, _>>()?;
    Seeds::new(node_counts, &nodes, Key::new(key)).map_err(raised)
}

#[pyclass(frozen, module = "nhop.pyg._native")]
pub struct Graph {
    pub graph: Arc<HeteroGraph>,
    pub sampling: SubgraphSampling,
}

#[pymethods]
impl Graph {
    #[new]
    #[pyo3(signature = (node_counts, edge_types, fanouts, *, replace, latest, disjoint, induced))]
    fn new(
        node_counts: Bound<'_, PyAny>,
        edge_types: Vec<EdgeType<'_>>,
        fanouts: (usize, Vec<Vec<i64>>),
        replace: bool,
        latest: bool,
        disjoint: bool,
        induced: bool,
    ) -> PyResult<Self> {
        let (py, mut graph) =
            (node_counts.py(), HeteroGraph::new(node_counts.extract()?).map_err(raised)?);
        for (types, [sources, destinations], weights, times) in &edge_types {
            let edges = TypedEdges::new(*types, [sources.as_slice()?, destinations.as_slice()?])
                .weights(weights.as_ref().map(PyReadonlyArray1::as_slice).transpose()?)
                .times(times.as_ref().map(Ids::as_slice).transpose()?);
            py.detach(|| graph.add(edges)).map_err(raised)?;
            py.check_signals()?;
        }
        let (hops, lists) = fanouts;
        let lists = lists.into_iter().map(|list| list.into_iter().map(Fanout::try_from).collect());
        let sampling =
            SubgraphSampling::new(hops, lists.collect::<Result<_, _>>().map_err(raised)?);
        let sampling = sampling.replace(replace).latest(latest).disjoint(disjoint).induced(induced);
        Ok(Self { graph: graph.into(), sampling })
    }
}
