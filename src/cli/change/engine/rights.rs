//! The rights of a pod that changes an API server. No other pod has a token.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleRef, Subject};

use super::objects::own_metadata;
use crate::Error;
use crate::cli::client::{Client, NAMESPACE, OWN_NAME};
use crate::cli::task::{Change, Component};

const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
const MANAGER: &str = "kubelet-certs";

/// Any such pod asks its server whether it is ready, which needs no right. One that turns
/// verification on also lists the Nodes, and has the server dial them.
pub(super) async fn grant(client: &Client, change: &Change) -> Result<(), Error> {
    if !change.restarts(Component::ApiServer) {
        return Ok(());
    }
    let metadata = own_metadata(OWN_NAME);
    let account = ServiceAccount { metadata: metadata.clone(), ..Default::default() };
    client.apply(&path(ACCOUNTS), MANAGER, &account).await?;
    if !change.turns_on() {
        return Ok(());
    }

    let rule = |verb: &str, resource: &str| PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: vec![verb.to_owned()],
        ..PolicyRule::default()
    };
    let rules = Some(vec![rule("list", "nodes"), rule("get", "nodes/proxy")]);
    let role = ClusterRole { metadata: metadata.clone(), rules, ..Default::default() };
    client.apply(&path(ROLES), MANAGER, &role).await?;

    #[allow(clippy::useless_conversion, reason = "the group is optional from Kubernetes 1.36 on")]
    let role_ref = RoleRef {
        api_group: "rbac.authorization.k8s.io".to_owned().into(),
        kind: "ClusterRole".to_owned(),
        name: OWN_NAME.to_owned(),
    };
    let subject = Subject {
        kind: "ServiceAccount".to_owned(),
        name: OWN_NAME.to_owned(),
        namespace: Some(NAMESPACE.to_owned()),
        api_group: None,
    };
    let binding = ClusterRoleBinding { metadata, role_ref, subjects: Some(vec![subject]) };
    Ok(client.apply(&path(BINDINGS), MANAGER, &binding).await?)
}

/// A pod that is still at work keeps its account, without which it could not see its server
/// recover. The account alone has no rights.
pub(super) async fn revoke(client: &Client, is_account_in_use: bool) -> Result<(), Error> {
    client.delete(&path(BINDINGS)).await?;
    client.delete(&path(ROLES)).await?;
    if !is_account_in_use {
        client.delete(&path(ACCOUNTS)).await?;
    }
    Ok(())
}

fn path(collection: &str) -> String {
    format!("{collection}/{OWN_NAME}")
}
