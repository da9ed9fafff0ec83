use serde_json::{Value, json};

use super::Distribution::{self, *};
use super::signs::Sign;
use super::{ClusterSigns, Issuer, row};
use crate::cli::view::{Node, NodeObject};

/// `mark` is a label and an annotation, as `KEY` or `KEY=VALUE`, or else the start of the osImage.
fn node(kubelet_version: &str, mark: &str) -> NodeObject {
    let (key, value) = mark.split_once('=').unwrap_or((mark, "a"));
    let marks: Value = json!({ "a": "b", key: value, "z": "" });
    let info = json!({ "osImage": mark, "kubeletVersion": kubelet_version });
    let node = json!({
        "metadata": { "labels": marks, "annotations": marks },
        "status": { "nodeInfo": info, "addresses": null },
    });
    serde_json::from_value(node).unwrap()
}

#[test]
fn each_distribution_is_recognised() {
    const MACHINE: &str = "cluster.x-k8s.io/machine";
    let (pki, ssl) = (Some("/etc/kubernetes/pki"), Some("/etc/kubernetes/ssl"));
    let mut seen = Vec::new();
    for (version, mark, certificates_dir, expected) in [
        ("v1.31.4", "", pki, Kubeadm),
        ("v1.31.4", "", ssl, Kubespray),
        ("v1.31.4", "minikube.k8s.io/version", Some("/var/lib/minikube/certs"), Minikube),
        ("v1.31.4", MACHINE, pki, ClusterApi),
        ("v1.31.4", MACHINE, None, ClusterApiWithoutKubeadm),
        ("v1.31.4-eks-2d5f260", "", None, Eks),
        ("v1.31.4-eks-2d5f260", MACHINE, None, Eks),
        ("v1.31.4-eks-2d5f260", MACHINE, pki, EksAnywhere),
        ("v1.31.4-eks-1-31-9", "", pki, Kubeadm),
        ("v1.31.4-eks-2d5f260", "eks.amazonaws.com/compute-type=fargate", None, Eks),
        ("v1.31.4-gke.1256000", "", None, Gke),
        ("v1.31.4-gke.100", MACHINE, pki, GoogleDistributedCloud),
        ("v1.31.4+k3s1", MACHINE, None, K3s),
        ("v1.31.4+rke2r1", "", None, Rke2),
        ("v1.31.4+k0s", "", None, K0s),
        ("v1.31.4", "kubernetes.azure.com/cluster", None, Aks),
        ("v1.31.4", "doks.digitalocean.com/node-id", None, Doks),
        ("v1.31.4", "node.openshift.io/os_id", None, OpenShift),
        ("v1.31.4", "microk8s.io/cluster", None, MicroK8s),
        ("v1.31.4", "worker.gardener.cloud/pool", None, Gardener),
        ("v1.31.4", "kops.k8s.io/instancegroup", None, Kops),
        ("v1.31.4", "Talos (v1.14.0)", None, Talos),
        ("v1.31.4", "type=virtual-kubelet", pki, Kubeadm),
        ("v1.31.4", "Debian", None, Other),
    ] {
        let has_kubeadm = Some(certificates_dir.is_some());
        let cluster = ClusterSigns { server_version: version, has_kubeadm, certificates_dir };
        assert_eq!(
            node(version, mark).cluster_distribution(&cluster),
            expected,
            "{version} {mark}"
        );
        seen.push(expected);
    }
    let mut whole = Distribution::KNOWN.iter().filter(|it| it.runs_our_pods());
    assert_eq!(whole.find(|it| !seen.contains(it)), None);
}

#[test]
fn a_version_that_two_platforms_share_names_neither_while_kubeadms_objects_are_unread() {
    for server_version in ["v1.31.4-eks-2d5f260", "v1.31.4-gke.100"] {
        let cluster = ClusterSigns { server_version, ..ClusterSigns::default() };
        assert_eq!(node(server_version, "").cluster_distribution(&cluster), Other);
    }
}

#[test]
fn a_node_is_recognised_by_itself() {
    for (version, mark, expected) in [
        ("v1.31.4", "type=virtual-kubelet", Some(VirtualKubelet)),
        ("v1.19.10-vk-azure-aci-1.4.16", "kubernetes.azure.com/cluster", Some(VirtualKubelet)),
        ("v1.31.4", "type=large", None),
        ("v1.29.5-kubeedge-v1.18.0", "", Some(KubeEdge)),
        ("fake", "kwok.x-k8s.io/node=fake", Some(Kwok)),
        ("v1.31.4-eks-2d5f260", "eks.amazonaws.com/compute-type=fargate", Some(Fargate)),
        ("v1.31.4-eks-2d5f260", "eks.amazonaws.com/compute-type=ec2", None),
        ("v1.31.4", "Talos (v1.9.1)", Some(Talos)),
        ("v1.31.4", "cluster.x-k8s.io/machine", None),
    ] {
        assert_eq!(Node::from(node(version, mark)).distribution, expected, "{version} {mark}");
    }
}

#[test]
fn no_advice_names_a_tool_or_a_file_that_the_distribution_lacks() {
    for distribution in Distribution::KNOWN.iter().chain([&Other]) {
        let advice = format!(
            "{} {}",
            distribution.kubelet_setting(),
            distribution.api_server_setting("/from/the/cluster")
        );
        assert!(
            !advice.contains(row::CA_FILE) && !advice.contains("/etc/kubernetes/pki"),
            "{advice}"
        );
        let names_kubeadms = ["systemctl", "kubelet-config", "/var/lib/kubelet/config.yaml"];
        let is_kubeadms = names_kubeadms.iter().any(|it| advice.contains(it));
        assert_eq!(is_kubeadms, *distribution == Kubeadm, "{advice}");
    }
}

#[test]
fn the_docs_have_the_codes_table() {
    const HEAD: &str = "| distribution | recognised by | a kubelet's certificate | dials first | \
                        its kubelet's files | `enable` | `renew` |\n";
    let mut all = Distribution::KNOWN.to_vec();
    all.sort_by_key(|it| (!it.runs_our_pods(), it.row().name.to_lowercase()));
    let rows = all.into_iter().map(markdown).collect::<Vec<_>>().join("\n");
    let table = format!("{HEAD}|{}\n{rows}", " --- |".repeat(7));
    crate::generated::assert_part("docs/reference/distributions.md", "distributions", &table);
}

fn markdown(distribution: Distribution) -> String {
    let row = distribution.row();
    let words = |sign: &Sign| match *sign {
        Sign::Version(part) | Sign::ServerVersion(part) => format!("`{part}` in the version"),
        Sign::Label(key) => format!("label `{key}`"),
        Sign::LabelIs(key, value) => format!("label `{key}={value}`"),
        Sign::Annotation(key) => format!("annotation `{key}`"),
        Sign::OsImage(start) => format!("osImage `{start}`"),
        Sign::Kubeadm => "kubeadm's objects".to_owned(),
        Sign::NoKubeadm => "none of kubeadm's objects".to_owned(),
        Sign::CertificatesDir(folder) => format!("`certificatesDir: {folder}`"),
    };
    let all = |signs: &&[Sign]| signs.iter().map(words).collect::<Vec<_>>().join(" and ");
    let signs = row.signs.iter().map(all).collect::<Vec<_>>().join(", or ");
    let issuer = match row.issuer {
        Issuer::SelfSigned => "self-signed",
        Issuer::Request if row.has_separate_authority => "requested, from a separate CA",
        Issuer::Request => "requested",
        Issuer::File => "a file",
        Issuer::Provider => "the provider's",
        Issuer::OtherProgram => "no kubelet",
        Issuer::Unknown => "unknown",
    };
    let first = row.address_types.filter(|_| distribution.runs_our_pods());
    let first = first.map_or("", |types| types[0].as_str());
    let files = row.files.config.or(row.files.serving.last().copied());
    let files = files.map(|file| format!("`{file}`")).unwrap_or_default();
    let enable = match row.kubeadm {
        _ if !distribution.runs_our_pods() => "leaves it alone",
        row::Kubeadm::Alone => "works",
        row::Kubeadm::UndoesAll(_) => "warns",
        _ => "refuses",
    };
    let renew = match distribution.allows_renew() {
        _ if !distribution.runs_our_pods() => "leaves it alone",
        true => "works",
        false => "refuses",
    };
    format!("| {} | {signs} | {issuer} | {first} | {files} | {enable} | {renew} |", row.name)
}
