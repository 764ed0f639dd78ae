//! `davit devices`.

use std::io::{self, Write};

use anyhow::Result;
use davit_backends::Settings;
use davit_engine::{Properties, Runtime};
use serde_json::{Map, Value, json};

use crate::setup;

/// The GPUs that a program gets if it has an image for them, or why there is none.
fn gpus(settings: &Settings) -> Result<Runtime, String> {
    let mut with_gpus = settings.clone();
    with_gpus.devices = "cuda".parse()?;
    with_gpus.runtime().map_err(|error| error.problem)
}

fn describe(runtime: &Runtime) -> Value {
    let each = runtime.devices().iter().map(|device| {
        let Properties { kind, name, uid, memory, compute_units, .. } = device.properties();
        json!({
            "number": device.number(), "kind": kind, "name": name, "uid": uid,
            "memory_bytes": memory, "compute_units": compute_units,
            "zero_copy": device.maps_in_place(),
        })
    });
    each.collect()
}

pub fn list(settings: &Settings, as_json: bool) -> Result<()> {
    let (runtime, mut out) = (settings.runtime()?, io::stdout().lock());
    let gpus = settings.devices.is_automatic().then(|| gpus(settings));
    let parts = setup::examine();
    if as_json {
        let part = |(name, found): &setup::Part| match found {
            Ok(what) => (name.to_string(), json!({"ok": true, "detail": what})),
            Err(why) => (name.to_string(), json!({"ok": false, "detail": format!("{why:#}")})),
        };
        let whole = json!({
            "devices": describe(&runtime),
            "gpus": gpus.as_ref().and_then(|it| it.as_ref().ok()).map_or(json!([]), describe),
            "why_no_gpu": gpus.as_ref().and_then(|it| it.as_ref().err()),
            "setup": parts.iter().map(part).collect::<Map<_, _>>(),
        });
        return Ok(writeln!(out, "{whole:#}")?);
    }
    if runtime.devices().is_empty() {
        writeln!(out, "no devices: DAVIT_DEVICES offers none")?;
    }
    runtime.devices().iter().try_for_each(|device| writeln!(out, "{device}"))?;
    match gpus {
        Some(Ok(gpus)) => {
            writeln!(
                out,
                "\nA program with an image for them gets these instead, as does `--devices cuda`:"
            )?;
            gpus.devices().iter().try_for_each(|device| writeln!(out, "{device}"))?;
        }
        Some(Err(why)) => writeln!(out, "\nThere is no GPU to offer: {why}")?,
        None => {}
    }
    // Most people need no Fortran.
    for (name, found) in parts.iter().filter(|(name, _)| *name != "flang") {
        if let Err(why) = found {
            eprintln!("davit: warning: {name}: {why:#}");
        }
    }
    Ok(())
}
