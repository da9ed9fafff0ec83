//! Hands the outcome to the kubelet, as the pod's termination message.

use serde_json::json;

use crate::cli::output;
use crate::cli::task::{CaReport, Inspection, LONGEST_OUTCOME, Outcome, Product};
use crate::{Error, ErrorKind, text};

pub(super) fn write(message: &str) -> Result<(), Error> {
    std::fs::write("/dev/termination-log", message).map_err(|error| {
        Error::new(ErrorKind::Io, format!("cannot write the report {message}: {error}"))
            .caused_by(error)
    })?;
    // A failure to log must not have the pod started again.
    let _ = output::print(&format!("{message}\n"));
    Ok(())
}

/// Cuts the texts in it until it fits, since a message that Kubernetes has cut is no JSON.
pub(super) fn encode(mut outcome: Outcome) -> String {
    for longest in [1500, 700, 300, 100] {
        for words in texts(&mut outcome) {
            *words = text::printable(words);
            if words.len() > longest {
                *words = format!("{}...", &words[..words.floor_char_boundary(longest)]);
            }
        }
        let message = json!(outcome).to_string();
        if message.len() <= LONGEST_OUTCOME {
            return message;
        }
    }
    let fallback = match outcome {
        Outcome::Changed { .. } => Outcome::Stuck {
            reason: "the change is made, but the former value is too long to report".to_owned(),
        },
        _ => Outcome::Refused {
            reason: "the node's paths are too long to report; make the change by hand".to_owned(),
        },
    };
    json!(fallback).to_string()
}

fn texts(outcome: &mut Outcome) -> Vec<&mut String> {
    match outcome {
        Outcome::Refused { reason } | Outcome::Undone { reason } | Outcome::Stuck { reason } => {
            vec![reason]
        }
        Outcome::OwnCertificate { file } => vec![file],
        Outcome::Renewed(renewed)
        | Outcome::Ca(CaReport { product: Product::Renewed(renewed), .. }) => {
            renewed.notes.iter_mut().collect()
        }
        Outcome::Inspected(inspections) => {
            let texts = inspections.iter_mut().filter_map(|inspection| match inspection {
                Inspection::Obstructed { reason } => Some(reason),
                Inspection::OwnCertificate { file } => Some(file),
                Inspection::Stands(_, access) => access.as_mut().err(),
                Inspection::Possible(_) => None,
            });
            texts.collect()
        }
        Outcome::NeedsFolders(_)
        | Outcome::Changed { .. }
        | Outcome::Unchanged
        | Outcome::Ca(_) => Vec::new(),
    }
}
