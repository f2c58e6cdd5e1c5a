//! From the bodies of a batch of requests to those of their replies.

use anyhow::{Error, Result};
use nhop_formats::{Asked, FormatError};
use nhop_graph::GraphError;
use nhop_serve::{Call, Reply, Route};
use nhop_train::{Answer, Responder, TrainError};
use serde_json::{Map, Value, json};

use crate::Usage;
use crate::answers::{Opened, Wishes};
use crate::output::tell;

/// Each takes many passes through the model, while others wait.
const MAX_EXPLANATIONS: usize = 16;
const MAX_TOP: u64 = 4096;

fn refusal(error: Error) -> Reply {
    let is_of_values = |error: &GraphError| matches!(error, GraphError::Value { .. });
    let status = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(FormatError::Graph(cause)), _) | (_, Some(TrainError::Graph(cause)))
            if !is_of_values(cause) =>
        {
            500
        }
        (Some(_), _)
        | (
            _,
            Some(
                TrainError::Neighborhood { .. }
                | TrainError::Overflow
                | TrainError::Graph(_)
                | TrainError::Sample(_),
            ),
        ) => 422,
        (_, Some(cause)) if cause.is_usage() => 422,
        _ if error.is::<Usage>() => 422,
        _ if error.is::<serde_json::Error>() => {
            return Reply::error(400, format!("the body is not JSON: {error}"));
        }
        _ => 500,
    };
    if status == 500 {
        // The cause may name the server's files.
        tell(format!("error: {error:#}"));
        return Reply::error(status, "the model failed; see the server's log");
    }
    Reply::error(status, format!("{error:#}"))
}

fn body(call: &Call) -> Result<Map<String, Value>> {
    match serde_json::from_slice(call.body())? {
        Value::Object(body) => Ok(body),
        _ => Err(Usage("the body must be an object, such as {\"ids\": [\"7\"]}".into()).into()),
    }
}

fn reply(key: &str, rows: Value, asked: &Asked) -> Reply {
    let mut body = json!({ key: rows });
    if !asked.warnings().is_empty() {
        body["warnings"] = asked.warnings().into();
    }
    Reply::ok(body.to_string().into())
}

fn explain(opened: &Opened, responder: &Responder, call: &Call) -> Result<Reply> {
    let mut body = body(call)?;
    let top = body.remove("top").map_or(Some(Wishes::TOP as u64), |top| {
        top.as_u64().filter(|top| (1..=MAX_TOP).contains(top))
    });
    let top = top
        .ok_or(Usage(format!("`top` must be a whole number from 1 to the limit of {MAX_TOP}")))?
        as usize;
    let class = body
        .remove("class")
        .filter(|name| !name.is_null())
        .map(|name| name.as_str().map_or(name.to_string(), String::from));
    let (asked, wishes) = (opened.reader.read(&body)?, Wishes { top, class });
    if let count = asked.subjects().len()
        && count > MAX_EXPLANATIONS
    {
        return Err(Usage(format!("{count} explanations are more than the limit of {MAX_EXPLANATIONS}; ask for fewer at once")).into());
    }
    let explained = (0..asked.subjects().len())
        .map(|index| Ok(opened.explain(responder, (&asked, index), &wishes)?.json));
    Ok(reply("explanations", explained.collect::<Result<_>>()?, &asked))
}

/// A reply for each of `calls`. All that ask for predictions are computed together.
pub fn to(opened: &Opened, responder: &Responder, calls: &[Call]) -> Vec<Reply> {
    let read = |call: &Call| {
        (call.route() == Route::Predict).then(|| Ok(opened.reader.read(&body(call)?)?))
    };
    let read: Vec<Option<Result<Asked>>> = calls.iter().map(read).collect();
    let wanted = read.iter().flatten().flatten().filter(|asked| !asked.subjects().is_empty());
    let mut answers =
        responder.answer(&Vec::from_iter(wanted.map(|asked| asked.request().clone()))).into_iter();
    let mut predict = |asked: Asked| {
        let answer: Option<Answer> =
            (!asked.subjects().is_empty()).then(|| answers.next()).flatten().transpose()?;
        let rows = answer
            .map_or(Ok(Vec::new()), |answer| opened.rows(&asked, asked.subjects(), &answer))?;
        Ok(reply("predictions", rows.into(), &asked))
    };
    let answer = |(read, call): (Option<Result<Asked>>, &Call)| match read {
        Some(asked) => asked.and_then(&mut predict),
        None => explain(opened, responder, call),
    };
    read.into_iter().zip(calls).map(answer).map(|reply| reply.unwrap_or_else(refusal)).collect()
}
