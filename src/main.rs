//! The `kubelet-certs` command.

fn main() -> std::process::ExitCode {
    kubelet_certs::cli::main()
}
