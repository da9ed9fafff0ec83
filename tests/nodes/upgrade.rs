//! An upgrade from release 0.1.1, whose binary `scripts/e2e-nodes --all` builds from git's history.

mod extended {
    use crate::harness::{
        CP, Cluster, IMAGE, Node, W1, binary, kubectl, nodes, outside, released, succeed, until,
    };
    use crate::renew::renew;
    use crate::rollout::{
        APPROVER, api_server_verifies, assert_nothing_is_left, assert_usable, assert_verified,
        configuration, enable, fails, objects, succeeds,
    };

    const EARLIER_IMAGE: &str = "registry.example/kubelet-certs:0.1.1";
    const FOLDER: &str = "/var/lib/own-pki";
    const PROGRAM: &str = "/usr/local/bin/kubelet-certs";

    #[test]
    fn this_release_takes_over_the_cluster_and_the_folder_that_0_1_1_has_left() {
        let earlier = std::env::var("NODES_EARLIER_BINARY").expect("run scripts/e2e-nodes --all");
        let cluster = Cluster::with_workers(&[W1]);
        let both = [CP, W1];
        let original = configuration(&both);

        cluster.stage("0.1.1 turns verification on, and keeps a folder");
        for node in both {
            nodes(&["image", node.name, EARLIER_IMAGE, &earlier]);
        }
        W1.put(&earlier, PROGRAM);
        assert_eq!(W1.sh("kubelet-certs --version").trim(), "kubelet-certs 0.1.1");
        let words = format!("enable --yes --image {EARLIER_IMAGE} --allow-cidr 192.0.2.0/24");
        eprintln!("{}", succeed(&mut outside(&format!("'{earlier}' {words}"))));
        assert_verified(&both);
        assert_eq!(approver("image"), EARLIER_IMAGE);
        let run =
            format!("{PROGRAM} run --kubeconfig /etc/kubernetes/kubelet.conf --cert-dir {FOLDER}");
        W1.sh(&format!("{run} --once --timeout 2m"));
        let (enabled, folder, asked) = (configuration(&both), files_of_folder(), requests());
        let (kubelets, serials) = (both.map(Node::kubelet_run), both.map(Node::served_serial));

        cluster.stage("this release checks the cluster as it is");
        // The approver is not ready for a while after the API server has been restarted.
        kubectl(&format!("-n kube-system wait --for=condition=Available --timeout=2m {APPROVER}"));
        succeeds("check --require-verification --wait 2m");
        assert!(succeeds("list").contains("kubelet-serving"));

        cluster.stage("enable upgrades the approver, keeps its policy, and restarts nothing");
        if released("-image.tar").is_none() {
            fails("enable --yes", "name it with --image");
        }
        succeeds(&enable(""));
        assert_eq!(approver("image"), IMAGE);
        assert!(approver("args").contains("--allow-cidr=192.0.2.0/24"));
        assert_verified(&both);
        assert_eq!(configuration(&both), enabled);
        assert_eq!(both.map(Node::kubelet_run), kubelets);
        assert_eq!(both.map(Node::served_serial), serials);
        assert!(succeeds(&enable("")).contains("There is nothing to change"));

        cluster.stage("the folder is opened as it is, with no new request");
        W1.put(&binary(), PROGRAM);
        assert!(W1.sh("kubelet-certs --version").contains(env!("CARGO_PKG_VERSION")));
        W1.sh(&format!("{run} --once --timeout 2m; kubelet-certs status --cert-dir {FOLDER}"));
        assert_eq!(files_of_folder(), folder);
        assert_eq!(requests(), asked);

        cluster.stage("the new approver serves the folder, and the kubelets");
        let stored = || W1.sh(&format!("readlink {FOLDER}/kubelet-server-current.pem"));
        let before = stored();
        W1.sh(&format!("systemd-run --unit own {run}"));
        until("it is ready", || W1.sh("journalctl --unit own").contains("Ready"));
        kubectl("annotate node w1 kubelet-certs/renew=1");
        until("the folder has a new certificate", || stored() != before);
        W1.sh("systemctl stop own");
        succeeds(&renew("--all"));
        for (node, before) in both.into_iter().zip(serials) {
            assert!(node.served_serial().is_some_and(|it| Some(it) != before), "{}", node.name);
        }
        assert_verified(&both);

        cluster.stage("disable reads 0.1.1's record, and gives back every byte");
        succeeds("disable --yes");
        assert_eq!(configuration(&both), original);
        assert!(!api_server_verifies(CP) && !W1.verifies());
        assert_usable(&both);
        assert_nothing_is_left(&both);
        until("the approver's pods are gone", || objects().is_empty());
    }

    /// A field of the approver's container.
    fn approver(field: &str) -> String {
        let path = format!("{{.spec.template.spec.containers[0].{field}}}");
        kubectl(&format!("-n kube-system get {APPROVER} -o jsonpath={path}"))
    }

    fn files_of_folder() -> String {
        W1.sh(&format!("sha256sum {FOLDER}/*"))
    }

    fn requests() -> String {
        kubectl("get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving -o name")
    }
}
