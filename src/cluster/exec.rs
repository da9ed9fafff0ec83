//! Runs a kubeconfig's exec plugin.
//!
//! kube can do this too, but blocks without a time limit, and hands a plugin's certificate only to
//! a TLS configuration that uses the process-wide crypto provider.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::config::{ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use rustls::crypto::CryptoProvider;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use zeroize::Zeroizing;

use super::credentials::Credentials;
use crate::certificate::Pair;
use crate::{Error, clock, files, text};

/// Puts the plugin's token or certificate into `credentials`, and returns when it expires.
pub(super) async fn authenticate(
    credentials: &mut Credentials,
    provider: &CryptoProvider,
) -> Result<Option<SystemTime>, Error> {
    let Some(plugin) = &credentials.exec else {
        return Ok(None);
    };
    let command = plugin.command.clone().unwrap_or_default();
    let failed = |cause: String| {
        let cure = plugin.install_hint.as_deref().unwrap_or("run it by hand to see why");
        Error::invalid(format!("exec plugin {} {cause}; {cure}", text::quoted(&command)))
    };
    let cluster =
        plugin.provide_cluster_info.then(|| ExecAuthCluster::try_from(&credentials.cluster).ok());
    let output = run(&command, plugin, cluster.flatten()).await.map_err(failed)?;
    // The parser's message could quote the secret.
    let reply = serde_json::from_slice::<Reply>(&output);
    let status = reply.map_err(|_| failed("did not print an ExecCredential".into()))?.status;

    // A plugin that is written in Go may print the fields that it does not use as empty strings.
    let given = |field: Option<String>| field.filter(|text| !text.is_empty()).map(Zeroizing::new);
    let token = given(status.token);
    match (given(status.client_certificate_data), given(status.client_key_data)) {
        (Some(certificate), Some(key)) => {
            let pair = Pair::from_pem(
                &Zeroizing::new([certificate.as_str(), "\n", &key].concat()),
                provider,
            );
            credentials.client_pair =
                Some(pair.map_err(|error| failed(format!("gave a bad pair: {error}")))?);
        }
        _ if token.is_none() => {
            return Err(failed("gave neither a token nor a certificate".into()));
        }
        _ => {}
    }
    credentials.token = token;
    Ok(status.expiration_timestamp.map(|time| clock::from_unix(time.0.as_second())))
}

async fn run(
    command: &str,
    plugin: &ExecConfig,
    cluster: Option<ExecAuthCluster>,
) -> Result<Zeroizing<Vec<u8>>, String> {
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::stdin().is_terminal();
    let info = serde_json::json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": { "interactive": interactive, "cluster": cluster },
    });
    let variables = plugin.env.iter().flatten();
    let mut child = tokio::process::Command::new(command)
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|entry| entry.get("name").zip(entry.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("did not start: {error}"))?;

    let mut output = Zeroizing::new(Vec::with_capacity(16 << 10));
    let finished = async {
        if let Some(stdout) = child.stdout.take() {
            stdout.take(files::LARGEST_FILE as u64).read_to_end(&mut output).await?;
        }
        child.wait().await
    };
    // A person may have to log in.
    let limit = Duration::from_secs(if interactive { 300 } else { 30 });
    match tokio::time::timeout(limit, finished).await {
        Ok(Ok(status)) if status.success() => Ok(output),
        Ok(Ok(status)) => Err(format!("ended with {status}")),
        Ok(Err(error)) => Err(format!("could not be read: {error}")),
        Err(_) => Err(format!("did not finish in {}", text::span(limit))),
    }
}

#[derive(Deserialize)]
struct Reply {
    status: ReplyStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReplyStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Time>,
}
