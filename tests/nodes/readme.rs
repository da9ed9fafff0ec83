//! The path on the README's first page: `check`, `enable`, `list` and `renew`.

mod extended {
    use crate::harness::{CP, Cluster, IMAGE, W1, W2, released};

    #[test]
    fn the_readme_shows_what_its_commands_print() {
        let cluster = Cluster::with_workers(&[W1, W2]);
        let sessions = include_str!("../../README.md").split("```console\n$ ").skip(1);
        let sessions = sessions.map(|rest| rest.split_once("```").unwrap().0).collect::<Vec<_>>();
        assert_eq!(sessions.len(), 4);

        let mut missing = Vec::new();
        for session in sessions {
            let (command, shown) = session.split_once('\n').unwrap();
            cluster.stage(command);
            let has_pods =
                ["enable", "renew", "--from-nodes"].iter().any(|it| command.contains(it));
            let lacks_image = has_pods && released(".tgz").is_none();
            let image = if lacks_image { format!("--image {IMAGE}") } else { String::new() };
            let printed = CP.sh(&format!("{command} {image} 2>&1 || true"));
            eprintln!("{printed}");
            let mut printed = printed.lines().map(without_figures);
            for line in shown.lines().filter(|line| !["", "..."].contains(&line.trim())) {
                let mut rest = printed.clone();
                match rest.find(|it| *it == without_figures(line)) {
                    Some(_) => printed = rest,
                    None => missing.push(line),
                }
            }
        }
        assert!(missing.is_empty(), "these lines were not printed: {missing:#?}");
    }

    /// Times and versions differ from run to run.
    fn without_figures(line: &str) -> Vec<&str> {
        line.split_whitespace()
            .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
            .collect()
    }
}
