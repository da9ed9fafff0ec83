//! `renew`, on clusters whose etcd is kubeadm's own pod.

use std::collections::BTreeMap;

use crate::harness::{CP, Cluster, IMAGE, Node, W1, kubectl, try_kubectl, until};
use crate::rollout::{
    assert_nothing_is_left, assert_usable, assert_verified, enable, fails, succeeds,
};
use crate::traffic::Traffic;

const PKI: &str = "/var/lib/kubelet/pki";
/// Shell functions that print a certificate or its key, from a file of any kind.
pub const FUNCTIONS: &str = r#"
    all() { ls /etc/kubernetes/pki/*.crt /etc/kubernetes/pki/etcd/*.crt /etc/kubernetes/*.conf \
        /var/lib/kubelet/pki/*-current.pem 2>/dev/null | grep -v 'ca.crt$\|kubelet.conf$'; }
    embedded() { sed -n "s/ *client-$1-data: //p" $2 | base64 -d; }
    crt() { case $1 in *.conf) embedded certificate $1;; *) cat $1;; esac; }
    key() { case $1 in *.conf) embedded key $1;; *.crt) cat ${1%.crt}.key;; *) cat $1;; esac; }
"#;

pub fn renew(flags: &str) -> String {
    format!("renew --yes --image {IMAGE} {flags}")
}

#[test]
fn renew_replaces_every_certificate_with_no_outage_and_revives_an_expired_node() {
    let cluster = Cluster::stacked(&[W1]);
    let both = [CP, W1];

    cluster.stage("a self-signed kubelet gets a client certificate, and an embedded one is mended");
    W1.sh(&embed_client_pair());
    let before = keys(W1);
    let printed = succeeds(&renew("w1"));
    assert!(printed.contains("w1: kubelet-serving is left alone: it is self-signed"));
    assert_all_are_new(W1, &before);
    W1.sh("! grep -q client-key-data /etc/kubernetes/kubelet.conf");

    cluster.stage("with nothing due, or no hope, it changes nothing");
    succeeds(&enable(""));
    let before = both.map(keys);
    let nightly = |days: u32| renew(&format!("--all --control-plane --expiring-within {days}d"));
    assert!(succeeds(&nightly(60)).contains("There is nothing to change."));
    fails(&nightly(400), "certificateValidityPeriod is 365d");
    assert_eq!(both.map(keys), before);

    cluster.stage("every certificate is replaced, and the API stays up");
    let servers = CP.sh("pgrep -x 'etcd|kube-apiserver'");
    let traffic = Traffic::start(&[CP], "kube-apiserver-cp");
    let printed = succeeds(&renew("--all --control-plane"));
    traffic.assert_no_outage();
    assert!(printed.contains("an old key stays valid"));
    assert_eq!(printed.matches(": seen in use").count(), 3 + 2 * 2);
    assert_eq!(CP.sh("pgrep -x 'etcd|kube-apiserver'"), servers);
    for (node, before) in both.into_iter().zip(&before) {
        assert_all_are_new(node, before);
        assert!(node.sh("kubelet-certs status").contains("in order? yes: the first"));
    }
    assert_verified(&both);

    cluster.stage("kubeadm accepts the result, and writes the same itself");
    assert_same_as_kubeadms(CP);

    cluster.stage("programs that kubeadm has left with their old certificates are due");
    let printed = succeeds(&nightly(60));
    assert!(printed.contains("cp: scheduler.conf is renewed") && !printed.contains("apiserver is"));

    cluster.stage("the only control-plane node was off for a year");
    make_all_end(CP, "-1 day");
    CP.off();
    CP.boot();
    until("the kubelet has given up", || {
        CP.try_sh("journalctl -b -u kubelet | grep -q 'is expired'").is_some()
    });
    assert!(CP.sh("! kubelet-certs status").ends_with("  sudo kubelet-certs renew --local\n"));
    eprintln!("{}", CP.sh("kubelet-certs renew --local --yes"));
    assert!(CP.sh("kubelet-certs status").contains("in order? yes: the first"));
    assert!(try_kubectl("get nodes").is_some());
    assert_usable(&both);
    assert_nothing_is_left(&both);
}

fn embed_client_pair() -> String {
    format!(
        "pair={PKI}/kubelet-client-current.pem; kubectl --kubeconfig /etc/kubernetes/kubelet.conf \
         config set-credentials default-auth --embed-certs --client-certificate $pair --client-key $pair"
    )
}

/// The digest of the public key of each certificate that `renew` replaces, by its file.
fn keys(node: Node) -> BTreeMap<String, String> {
    let listed = node.sh(&format!(
        "{FUNCTIONS} for file in $(all); do
             public=$(crt $file | openssl x509 -noout -pubkey)
             test \"$public\" = \"$(key $file | openssl pkey -pubout)\"
             echo $file $(echo $public | sha256sum)
         done"
    ));
    let entry = |line: &str| line.split_once(' ').map(|(file, key)| (file.into(), key.into()));
    listed.lines().filter_map(entry).collect()
}

/// And no old key is left.
#[track_caller]
fn assert_all_are_new(node: Node, before: &BTreeMap<String, String>) {
    let now = keys(node);
    assert!(now.keys().eq(before.keys()) && !now.is_empty());
    assert!(now.iter().all(|(file, key)| before[file] != *key), "{before:#?} {now:#?}");
    let stored = node.sh(&format!("find {PKI} -type f -name 'kubelet-*.pem'"));
    assert_eq!(stored.lines().count(), now.keys().filter(|it| it.starts_with(PKI)).count());
    assert_eq!(node.sh(&format!("find /etc/kubernetes {PKI} -name '.kubelet-c*'")), "");
}

/// Has kubeadm renew them all, and compares everything but keys, serial numbers and dates.
#[track_caller]
fn assert_same_as_kubeadms(node: Node) {
    let describe = format!(
        r#"{FUNCTIONS} for file in $(all | grep ^/etc); do
             stat -c '%n %F %a %U' $file
             key $file | head -n 1
             date() {{ command date +%s -d "$(crt $file | openssl x509 -noout -$1 | cut -d= -f2)"; }}
             echo $(( $(date enddate) - $(date startdate) ))
             crt $file | openssl x509 -noout -text -certopt no_serial,no_validity,no_sigdump | grep -v '^ *[0-9a-f:]*$'
             case $file in *.conf) kubectl --kubeconfig $file config view;; *) stat -c %a ${{file%.crt}}.key;; esac
         done"#
    );
    let ours = node.sh(&describe);
    let listed = node.sh("kubeadm certs check-expiration 2>&1; kubeadm init phase certs all --config /root/kubeadm.yaml 2>&1");
    assert!(!listed.contains("MISSING") && !listed.contains("Generating"), "{listed}");
    node.sh("kubeadm certs renew all");
    let theirs = node.sh(&describe);
    let differing = ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs);
    assert!(ours.contains("etcd/peer.crt") && ours == theirs, "{differing:?}");
}

/// Gives each certificate on a control-plane node this end, and leaves its key as it is.
pub fn make_all_end(node: Node, end: &str) {
    node.sh(&format!(
        r#"{FUNCTIONS} cd $(mktemp -d); touch index
         printf '%s\n' [ca] default_ca=a [a] database=index new_certs_dir=. rand_serial=yes default_md=sha256 \
             policy=b copy_extensions=copyall preserve=yes unique_subject=no [b] commonName=supplied \
             organizationName=optional >config
         at() {{ date -ud "$1" +%Y%m%d%H%M%SZ; }}
         for file in $(all); do
             case $file in *etcd*) ca=etcd/ca;; *front*) ca=front-proxy-ca;; *) ca=ca;; esac
             key $file | openssl pkey >key
             crt $file | openssl x509 -x509toreq -copy_extensions copyall -key key >request
             openssl ca -config config -batch -notext -in request -startdate $(at '-366 days') \
                 -enddate $(at '{end}') -cert /etc/kubernetes/pki/$ca.crt -keyfile /etc/kubernetes/pki/$ca.key >new
             case $file in
             *.conf) sed -i "s|\(client-certificate-data:\).*|\1 $(base64 -w0 new)|" $file;;
             *.pem) cat new key >$file;;
             *) cat new >$file;;
             esac
         done
         sync"#
    ));
}

mod extended {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::harness::{KUBELET_CONFIG, W2, install_chart, nodes};
    use crate::rollout::{APPROVER, Running};
    use crate::sidecar::DAEMON_SET;

    const CP2: Node = Node { name: "cp2", number: 20 };

    fn with_two_control_plane_nodes() -> Cluster {
        let cluster = Cluster::stacked(&[]);
        CP2.provision();
        nodes(&["promote", CP2.name, CP.name]);
        CP2.await_ready();
        cluster
    }

    #[test]
    fn two_control_plane_nodes_that_have_expired_come_back_one_after_the_other() {
        let _cluster = with_two_control_plane_nodes();
        let both = [CP, CP2];
        both.into_iter().for_each(|node| make_all_end(node, "-1 day"));
        both.into_iter().for_each(Node::off);
        both.into_iter().for_each(Node::boot);
        let first = CP.sh("! kubelet-certs renew --local --yes --timeout 20s 2>&1");
        assert!(first.contains("are kept") && first.contains("run this on the others"), "{first}");
        eprintln!("{}", CP2.sh("kubelet-certs renew --local --yes --timeout 3m"));
        assert_usable(&both);
        assert_nothing_is_left(&both);
    }

    #[test]
    fn two_control_plane_nodes_run_past_the_end_of_their_old_certificates() {
        let cluster = with_two_control_plane_nodes();
        let both = [CP, CP2];
        succeeds(&enable(""));

        cluster.stage("every program starts with certificates that end in eight minutes");
        let end = Instant::now() + Duration::from_mins(8);
        for node in both {
            make_all_end(node, "+8 minutes");
            node.sh("sed -i /rotateCertificates/d /var/lib/kubelet/config.yaml; sync");
        }
        both.into_iter().for_each(Node::off);
        both.into_iter().for_each(Node::boot);
        until("both API servers are ready", || {
            both.iter().all(|it| {
                try_kubectl(&format!("--server https://{}:6443 get --raw /readyz", it.address()))
                    .is_some()
            })
        });
        assert_usable(&both);
        until("the approver is back", || {
            try_kubectl(&format!("-n kube-system rollout status {APPROVER} --timeout=5s")).is_some()
        });
        let servers = || both.map(|node| node.sh("pgrep -x 'etcd|kube-apiserver'"));
        let started = servers();

        cluster.stage("the nightly command renews them");
        let traffic = Traffic::start(&both, "kube-apiserver-cp2");
        let nightly = renew("--all --control-plane --expiring-within 60d");
        let printed = succeeds(&nightly);
        assert!(
            printed.contains("cp2: etcd-peer is renewed")
                && printed.contains("cp: admin.conf is renewed")
        );
        assert!(succeeds(&nightly).contains("There is nothing to change."));

        cluster.stage("the old ones end");
        std::thread::sleep(
            (end + Duration::from_secs(45)).saturating_duration_since(Instant::now()),
        );
        traffic.assert_no_outage();

        cluster.stage("every connection to etcd is cut, and is made again with the new ones");
        let ports = |node: Node| {
            let to_etcd = "ss -Htn state established '( dport = 2379 or dport = 2380 )'";
            node.sh(&format!("{to_etcd} | awk '{{ sub(/.*:/, \"\", $3); print $3 }}'"))
        };
        let cut = both.map(ports);
        for (node, ports) in both.iter().zip(&cut) {
            node.sh(&format!(
                "echo '{ports}' | xargs -I PORT iptables -I OUTPUT -p tcp --sport PORT -j REJECT --reject-with tcp-reset"
            ));
        }
        until("none of them is left", || {
            let is_free = |(node, cut): (Node, &String)| {
                ports(node).lines().all(|it| cut.lines().all(|old| old != it))
            };
            both.into_iter().zip(&cut).all(is_free)
        });
        for node in both {
            let write =
                format!("--server https://{}:6443 create namespace {}", node.address(), node.name);
            until("the API server writes to etcd", || try_kubectl(&write).is_some());
            let account = format!("-n {} get serviceaccount default", node.name);
            until("the controller manager works", || try_kubectl(&account).is_some());
        }
        assert_eq!(servers(), started);
        assert_verified(&both);
    }

    #[test]
    fn a_failure_or_a_kill_leaves_each_node_working() {
        let cluster = Cluster::stacked(&[W1, W2]);
        let all = [CP, W1, W2];
        succeeds(&enable(""));

        cluster.stage("a request that nobody approves costs nothing");
        let scale = |replicas: u8| {
            kubectl(&format!("-n kube-system scale {APPROVER} --replicas {replicas}"));
            kubectl(&format!("-n kube-system rollout status {APPROVER} --timeout=2m"));
        };
        scale(0);
        let pods = "-n kube-system get pods -l app.kubernetes.io/component=approver -o name";
        until("the approver is gone", || kubectl(pods).is_empty());
        let (before, kubelet) = (keys(W1), W1.kubelet_run());
        fails(&renew("w1 --timeout 20s"), "it got no new kubelet-serving");
        assert_eq!((keys(W1), W1.kubelet_run()), (before.clone(), kubelet));
        scale(1);

        cluster.stage("a kubelet that does not come back with its new pair gets the old one");
        W1.sh(&format!(
            "mkdir -p /run/systemd/system/kubelet.service.d; cd /run/systemd/system/kubelet.service.d
             printf '[Service]\\nExecStartPre=/bin/cmp {PKI}/kubelet-client-current.pem /root/old\\n' >a.conf
             cp {PKI}/kubelet-client-current.pem /root/old; systemctl daemon-reload; systemctl restart kubelet"
        ));
        assert_usable(&all);
        fails(&renew("w1 --timeout 20s"), "the old certificates are back");
        assert_eq!(keys(W1), before);
        W1.sh("rm -r /run/systemd/system/kubelet.service.d; systemctl daemon-reload; systemctl restart kubelet");
        assert_usable(&all);

        cluster.stage("an external CA is refused, and so is --local on a worker");
        let before = keys(CP);
        CP.sh("mv /etc/kubernetes/pki/ca.key /root/");
        fails(&renew("--control-plane"), "kubeadm certs generate-csr");
        CP.sh("mv /root/ca.key /etc/kubernetes/pki/");
        assert_eq!(keys(CP), before);
        assert!(W1.sh("! kubelet-certs renew --local 2>&1").contains("kubelet-certs bootstrap"));

        cluster.stage("the control plane loses its power while its files are links");
        let running = Running::start(&renew("--control-plane"));
        CP.sh("timeout 120 sh -c 'until test -L /etc/kubernetes/pki/apiserver.key; do sleep 0.01; done'");
        CP.off();
        drop(running);
        CP.boot();
        assert_usable(&all);

        cluster.stage("the command is killed, a node is down, and the next run does the rest");
        let mut running = Running::start(&renew("--all"));
        running.says("Renew the kubelet's certificates on w1");
        until("its pod is out", || kubectl("-n kube-system get pods").contains("rollout-w1"));
        drop(running);
        W2.off();
        let before = [CP, W1].map(keys);
        let printed = fails(&renew("--all --control-plane"), "w2");
        assert!(printed.contains("down or cut off (w2)"));
        [CP, W1]
            .into_iter()
            .zip(&before)
            .for_each(|(node, before)| assert_all_are_new(node, before));
        W2.boot();
        W2.await_ready();

        cluster.stage("beside `run`, which keeps its own settings");
        W2.sh(&format!(
            "sed -i /serverTLSBootstrap/d {KUBELET_CONFIG}; pair={PKI}/kubelet-server-current.pem
             printf 'tlsCertFile: %s\\ntlsPrivateKeyFile: %s\\n' $pair $pair >>{KUBELET_CONFIG}
             systemctl restart kubelet"
        ));
        assert_usable(&all);
        fails(&renew("w2"), "which is not running");
        install_chart(&format!(
            "{DAEMON_SET} --set 'sidecar.args={{--lifetime=48h}}' --force-conflicts --wait"
        ));
        W2.sh(&embed_client_pair());
        let before = keys(W2);
        succeeds(&renew("w2"));
        until("the sidecar has the mended kubeconfig", || {
            W2.try_sh("! grep //deleted /proc/$(pgrep -f '^/kubelet-certs run')/mountinfo")
                .is_some()
                && W2.try_sh("pgrep -f '^/kubelet-certs run'").is_some()
        });
        assert_all_are_new(W2, &before);
        W2.sh(&format!("! openssl x509 -in {PKI}/kubelet-server-current.pem -checkend 200000"));
        fails(&renew("w2 --expiring-within 60d"), "asks for a lifetime of 2d");
        assert_verified(&all);
    }
}
