//! Runs every shell block of the manual's job pages, in the life of two clusters.

mod extended {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    use serde_json::{Value, json};

    use crate::harness::{
        CP, Cluster, IMAGE, Node, W1, kubectl, outside, succeed, text, try_kubectl, until,
    };
    use crate::prometheus::{self, Prometheus};
    use crate::reader::Reader;
    use crate::renew::make_all_end;
    use crate::rollout::{
        APPROVER, MANIFEST, api_server_flag, assert_usable, assert_verified, enable, has_setting,
        succeeds,
    };

    /// It takes the place of [`W1`], at the same address.
    const SUCCESSOR: Node = Node { name: "successor", number: W1.number };
    const REPOSITORY: &str = "registry.example/kubelet-certs";
    /// Other names for the image under test.
    const VERSIONS: [&str; 2] = ["9.0.1", "9.0.2"];
    const NETWORK: &str = "192.0.2.0/24";
    const CLIENT_PAIR: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

    #[test]
    fn the_job_pages_take_a_cluster_from_its_first_check_to_removal() {
        let cluster = Cluster::with_workers(&[]);
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        let pages = [
            "check",
            "enable",
            "nodes",
            "alerts",
            "list",
            "renew",
            "leaked-key",
            "upgrade",
            "audit",
            "remove",
        ]
        .map(|name| Reader::open(name, dir));
        let [check, on, nodes, alerts, list, renew, leak, upgrade, audit, remove] = &pages;
        download_release(dir);
        tag_image(CP);

        cluster.stage("where do I stand");
        look(check);
        cluster.stage("turn it on");
        turn_on(on, dir);
        cluster.stage("a node joins");
        join(nodes, W1);
        check.run(("In a pipeline", 0), &[]);
        assert!(check.on(W1, ("On one node", 0), &[]).contains("in order? yes"));
        cluster.stage("get alerts");
        get_alerts(alerts, dir);
        cluster.stage("what ends next");
        assert!(list.run(("List the certificates", 0), &[]).contains("apiserver"));
        assert!(list.run(("List the certificates", 1), &[]).contains("scheduler.conf"));
        list.run(("Fail ahead of time", 0), &[]);
        cluster.stage("renew");
        replace_certificates(renew);
        cluster.stage("a leaked key");
        answer_a_leak(leak);
        cluster.stage("kubelet-certs is upgraded");
        upgrade_kubelet_certs(upgrade, dir);
        cluster.stage("Kubernetes is upgraded");
        upgrade_kubernetes(upgrade);

        cluster.stage("a node is replaced");
        nodes.run(("Replace a node", 0), &[("NODE", W1.name)]);
        W1.off();
        nodes.run(("Replace a node", 1), &[("NODE", W1.name)]);
        join(nodes, SUCCESSOR);

        cluster.stage("an auditor asks");
        gather_evidence(audit, dir);
        cluster.stage("remove it");
        remove_everything(remove);
        pages.iter().for_each(Reader::assert_all_was_followed);
    }

    #[test]
    fn the_page_on_expiry_brings_back_a_worker_the_control_plane_and_its_ca() {
        let cluster = Cluster::stacked(&[W1]);
        let dir = tempfile::tempdir().unwrap();
        let page = Reader::open("expired", dir.path());
        succeeds(&enable(""));

        cluster.stage("both of a worker's certificates have expired");
        revive_worker(&page);

        cluster.stage("so have the control plane's, and the CA");
        let section = "An expired CA";
        let hand_out = || {
            let ca = CP.sh("cat /etc/kubernetes/pki/ca.crt");
            W1.sh(&format!("echo '{ca}' >/etc/kubernetes/pki/ca.crt"));
            [CP, W1].map(|node| page.on(node, (section, 1), &[]))
        };
        make_all_end(CP, "-1 day");
        page.on(CP, (section, 0), &[("-days 3650", "-days -1")]);
        hand_out();
        assert!(CP.sh("! kubelet-certs renew --local --yes 2>&1").contains(section));

        page.on(CP, (section, 0), &[]);
        hand_out();
        page.on(CP, ("A control-plane node", 0), &[("--local", "--local --yes")]);
        page.on(CP, (section, 2), &[]);
        assert_usable(&[CP, W1]);
        let ca = CP.sh("base64 -w0 /etc/kubernetes/pki/ca.crt");
        assert!(kubectl("-n kube-public get configmap cluster-info -o yaml").contains(&ca));
        succeeds(&crate::renew::renew("--all --only client"));
        page.assert_all_was_followed();
    }

    fn look(page: &Reader) {
        let first = page.try_run(("Ask the cluster", 0), &[]);
        assert_eq!(first.status.code(), Some(1));
        assert!(text(&first).contains("Can I turn verification on? no"));
        let section = "If the answer is unknown";
        let image = format!("--from-nodes --image {IMAGE}");
        let second = page.try_run((section, 0), &[("--from-nodes", &image)]);
        assert!(text(&second).contains("UntrustedIssuer"));
        page.run((section, 1), &[]);
        until("the Job has ended", || {
            text(&page.try_run((section, 2), &[])).contains("UntrustedIssuer")
        });
    }

    fn turn_on(page: &Reader, dir: &Path) {
        fs::write(dir.join("inventory.yaml"), format!("nodes:\n{}\n", inventory_entry(CP)))
            .unwrap();
        let flags = format!("{NETWORK} --inventory inventory.yaml --image {IMAGE}");
        let plan = page.run(("1. Read the plan", 0), &[("NODE-NETWORK", &flags)]);
        assert!(plan.contains("serverTLSBootstrap") && !has_setting(CP));
        page.run(("2. Carry it out", 0), &[("NODE-NETWORK", &format!("{flags} --yes"))]);
        page.run(("3. Switch the scrapers", 0), &[("enable", "enable --yes")]);
        page.run(("4. Confirm it", 0), &[]);
        assert_verified(&[CP]);
    }

    /// Joins the only worker. In the inventory, it takes the place of any earlier one.
    fn join(page: &Reader, node: Node) {
        let section = "Add a node";
        let edit = format!("-e '/{}/d' -e '/^ *nodes:/a\\    {}'", W1.name, inventory_entry(node));
        let editor = format!("KUBE_EDITOR=\"sed -i {edit}\" kubectl");
        page.run((section, 0), &[("kubectl", &editor)]);
        node.provision();
        tag_image(node);
        let command = page.on(CP, (section, 1), &[]);
        node.sh(&format!("{} --ignore-preflight-errors=all", command.lines().next().unwrap()));
        // On these nodes, kube-proxy is a unit with a copy of the admin's kubeconfig.
        let kubeconfig = CP.sh("cat /etc/kubernetes/admin.conf");
        node.sh(&format!(
            "echo '{kubeconfig}' >/etc/kube-proxy.conf; systemctl restart kube-proxy"
        ));
        page.run((section, 2), &[("NODE", node.name)]);
        assert_verified(&[CP, node]);
    }

    fn get_alerts(page: &Reader, dir: &Path) {
        let version = ("VERSION", env!("CARGO_PKG_VERSION"));
        // The test's Prometheus reaches only pods on the hosts' network.
        let on_hosts = "--wait --set monitor.hostNetwork=true,nodeStatus.hostNetwork=true";
        page.run(("1. Install the monitor", 0), &[version, ("--wait", on_hosts)]);
        page.run(("1. Install the monitor", 1), &[version]);

        let section = "With the Prometheus operator";
        imitate_the_operator(dir);
        assert!(page.run((section, 0), &[]).contains("release:stack"));
        page.run((section, 1), &[version, ("LABEL=VALUE", "release=stack")]);
        let selected = kubectl("get podmonitors,prometheusrules -A -l release=stack -o name");
        assert_eq!(selected.lines().count(), 2, "{selected}");

        let section = "Without the operator";
        page.run((section, 0), &[version, ("NAMESPACE:ACCOUNT", "default:prometheus")]);
        kubectl(
            "auth can-i watch pods -n kube-system --as system:serviceaccount:default:prometheus",
        );
        let rules = fs::read_to_string(dir.join("kubelet-certs-rules.yaml")).unwrap();
        let prometheus = Prometheus::with(page.yaml(section), &rules);

        let section = "3. See that it works";
        let client = r#"kubelet_certs_certificate_renewed_in_time{role="kubelet-client"}"#;
        let ready = "kubelet_certs_monitor_ready == 1";
        until("every pod is scraped", || {
            prometheus.query(client).len() == 2 && prometheus.query(ready).len() == 1
        });
        let printed = page.run((section, 0), &[("PROMETHEUS", prometheus::ADDRESS)]);
        assert!(printed.contains(r#","1"]"#) && printed.ends_with("KubeletCertsMonitorBlind\n"));
        page.run((section, 1), &[]);
        let blind = r#"ALERTS{alertname="KubeletCertsMonitorBlind"}"#;
        until("the alert is on its way", || prometheus.query(blind).len() == 1);
        page.run((section, 2), &[]);
        until("the alert has ended", || prometheus.query(blind).is_empty());
    }

    /// The operator's kinds, and a Prometheus that selects by a label. No operator runs.
    fn imitate_the_operator(dir: &Path) {
        let apply = |object: Value| {
            fs::write(dir.join("object.json"), object.to_string()).unwrap();
            let words = format!("apply -f {}/object.json", dir.display());
            until("the kind is served", || try_kubectl(&words).is_some());
        };
        let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        for (kind, plural) in [
            ("PodMonitor", "podmonitors"),
            ("PrometheusRule", "prometheusrules"),
            ("Prometheus", "prometheuses"),
        ] {
            apply(json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": { "name": format!("{plural}.monitoring.coreos.com") },
                "spec": {
                    "group": "monitoring.coreos.com",
                    "scope": "Namespaced",
                    "names": { "kind": kind, "plural": plural },
                    "versions": [{
                        "name": "v1",
                        "served": true,
                        "storage": true,
                        "schema": { "openAPIV3Schema": schema },
                    }],
                },
            }));
        }
        let selector = json!({ "matchLabels": { "release": "stack" } });
        apply(json!({
            "apiVersion": "monitoring.coreos.com/v1",
            "kind": "Prometheus",
            "metadata": { "name": "main" },
            "spec": { "podMonitorSelector": selector, "ruleSelector": selector },
        }));
    }

    fn replace_certificates(page: &Reader) {
        let yes = ("certs renew", "certs renew --yes");
        let printed = page.run(("The control plane", 0), &[yes]);
        assert!(printed.contains("cp: apiserver is renewed"));
        let printed = page.run(("Kubelets", 0), &[yes, ("NODE", CP.name)]);
        assert!(printed.contains("cp: kubelet-serving is renewed"));
        assert!(page.run(("Every night", 0), &[]).contains("There is nothing to change."));
    }

    fn answer_a_leak(page: &Reader) {
        let section = "A node's keys";
        W1.sh(&format!("cp {CLIENT_PAIR} /root/stolen.pem"));
        assert!(page.run((section, 0), &[("NODE", W1.name)]).contains("kubelet-client"));
        page.run((section, 1), &[("NODE", "w1 --yes")]);
        W1.sh(&format!("! cmp -s {CLIENT_PAIR} /root/stolen.pem"));
        let user = W1.sh("kubectl --kubeconfig /etc/kubernetes/kubelet.conf auth whoami \
             --client-certificate /root/stolen.pem --client-key /root/stolen.pem");
        assert!(user.contains("system:node:w1"), "the page says that the old key still logs in");
        assert!(page.run((section, 2), &[]).contains("system:node:w1"));

        let section = "A join token";
        let token = CP.sh("kubeadm token create");
        let id = token.split_once('.').unwrap().0;
        assert!(page.on(CP, (section, 0), &[]).contains(id));
        page.on(CP, (section, 1), &[("TOKEN", token.trim())]);
        assert!(!CP.sh("kubeadm token list").contains(id));
    }

    fn upgrade_kubelet_certs(page: &Reader, dir: &Path) {
        let field = |workload, name| {
            kubectl(&format!("-n kube-system get {workload} -o jsonpath={{..{name}}}"))
        };
        let flags = |json: &str| serde_json::from_str::<BTreeSet<String>>(json).unwrap();
        let [first, second] = VERSIONS.map(|version| format!("{REPOSITORY}:{version}"));

        let section = "Upgrade kubelet-certs";
        page.run((section, 0), &[("enable", &format!("enable --yes --image {first}"))]);
        assert_eq!(field(APPROVER, "image"), first);
        page.run((section, 1), &[("VERSION", VERSIONS[0])]);
        assert_eq!(field("deployment/kubelet-certs-monitor", "image"), first);

        let section = "Hand the approver over to Helm";
        let policy = flags(&page.run((section, 0), &[]));
        assert!(policy.contains(&format!("--allow-cidr={NETWORK}")), "{policy:?}");
        fs::write(dir.join("values.yaml"), page.yaml(section)).unwrap();
        page.run((section, 1), &[("VERSION", VERSIONS[1])]);
        assert_eq!(field(APPROVER, "image"), second);
        assert_eq!(flags(&field(APPROVER, "args")), policy);
    }

    fn upgrade_kubernetes(page: &Reader) {
        let section = "Upgrade Kubernetes";
        page.run((section, 0), &[]);
        let manifest = || CP.sh(&format!("cat {MANIFEST}"));
        let before = manifest();
        // These nodes have no registry and no add-ons.
        let version = CP.sh("cat /etc/kubernetes-version");
        let flags = "--ignore-preflight-errors=all --skip-phases=addon";
        let apply = format!("{} --force {flags}", version.trim());
        page.on(CP, (section, 1), &[("KUBERNETES-VERSION", &apply)]);
        assert_ne!(manifest(), before, "kubeadm did not write the manifest again");
        page.on(W1, (section, 2), &[("upgrade node", &format!("upgrade node {flags}"))]);
        page.run((section, 0), &[]);
        assert_verified(&[CP, W1]);
    }

    fn gather_evidence(page: &Reader, dir: &Path) {
        let section = "The flag and the certificates";
        assert!(page.run((section, 0), &[]).contains("--kubelet-certificate-authority=/"));
        page.on(CP, (section, 1), &[]);
        let report = serde_json::from_str::<Value>(&CP.sh("cat verification.json")).unwrap();
        assert_eq!([&report["canVerify"], &report["verification"]["enabled"]], ["yes", "yes"]);
        // The upgrade has left the cluster with an image that claims another version.
        page.run((section, 2), &[("--from-nodes", &format!("--from-nodes --image {IMAGE}"))]);
        let listed = fs::read_to_string(dir.join("certificates.json")).unwrap();
        assert_eq!(listed.matches(r#""role": "kubelet-client""#).count(), 2, "{listed}");
        let handshake = page.on(CP, (section, 3), &[("ADDRESS", &SUCCESSOR.address())]);
        assert!(handshake.contains("Verification: OK"));
        let verdicts = page.run(("The approvals", 0), &[]);
        assert!(verdicts.contains("--allow-cidr") && verdicts.contains(SUCCESSOR.name));
    }

    fn remove_everything(page: &Reader) {
        let all = [CP, SUCCESSOR];
        page.on(CP, ("In an emergency", 0), &[]);
        until("the API server is replaced", || api_server_flag(CP) == Some(false));
        assert_usable(&all);

        let disable = format!("disable --yes --image {IMAGE}");
        page.run(("1. Turn verification off", 0), &[("disable", &disable)]);
        assert!(!all.into_iter().any(has_setting));
        page.run(("2. Remove what runs in the cluster", 0), &[]);
        page.run(("2. Remove what runs in the cluster", 1), &[]);
        let kinds = "all,configmaps,secrets,leases,serviceaccounts,roles,rolebindings,\
                     clusterroles,clusterrolebindings,podmonitors,prometheusrules";
        until("nothing of ours is left", || {
            !kubectl(&format!("get {kinds} -A -o name")).contains("kubelet-certs")
        });
        assert_usable(&all);
    }

    fn revive_worker(page: &Reader) {
        let section = "A worker";
        kubectl(&format!("-n kube-system scale {APPROVER} --replicas=0"));
        let pods = "-n kube-system get pods -l app.kubernetes.io/component=approver -o name";
        until("the approver is gone", || kubectl(pods).is_empty());
        W1.sh("systemctl stop kubelet");
        expire(W1, CLIENT_PAIR);
        expire(W1, "/var/lib/kubelet/pki/kubelet-server-current.pem");

        let status = page.on(W1, ("Find out what has ended", 0), &[("status", "status || true")]);
        assert!(status.contains("kubelet-certs bootstrap"));
        let ask = "ssh CONTROL-PLANE sudo kubeadm token create --ttl 10m";
        let token = format!("echo {}", CP.sh("kubeadm token create --ttl 10m").trim());
        let printed = page.on(W1, (section, 0), &[(ask, &token)]);
        assert!(printed.contains("A new client certificate is stored"));
        until("check finds the request that waits", || {
            text(&page.try_run((section, 1), &[("NODE", W1.name)])).contains("AwaitingApproval")
        });
        assert!(!W1.verifies());
        page.run((section, 2), &[("POLICY-FLAGS", &format!("--allow-cidr {NETWORK}"))]);
        W1.await_verified();
    }

    /// The files of a release that the pages name, with the chart of each version.
    fn download_release(dir: &Path) {
        let job = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/check-job.yaml");
        fs::copy(job, dir.join("check-job.yaml")).unwrap();
        for version in VERSIONS.into_iter().chain([env!("CARGO_PKG_VERSION")]) {
            succeed(&mut outside(&format!(
                "helm package deploy/helm/kubelet-certs --version {version} \
                 --app-version {version} --destination {}",
                dir.display()
            )));
        }
    }

    fn inventory_entry(node: Node) -> String {
        format!("- {{name: {}, addresses: [{}]}}", node.name, node.address())
    }

    fn tag_image(node: Node) {
        for version in VERSIONS {
            node.sh(&format!("ctr -n k8s.io images tag {IMAGE} {REPOSITORY}:{version}"));
        }
    }

    /// Has the cluster's CA certify the pair's key again, until yesterday.
    fn expire(node: Node, pair: &str) {
        let request = node.sh(&format!("openssl x509 -x509toreq -in {pair} -key {pair}"));
        let expired = CP.sh(&format!(
            "cd /etc/kubernetes/pki
             echo '{request}' | openssl x509 -req -CA ca.crt -CAkey ca.key -set_serial 1 -days -1"
        ));
        node.sh(&format!("key=$(openssl pkey -in {pair}); echo \"{expired}$key\" >{pair}"));
    }
}
