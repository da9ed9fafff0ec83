# scripts/build-packages lays the files out, and defines the macros.
Name: kubelet-certs
Version: %{package_version}
Release: 1
Summary: Gets, rotates, approves and checks Kubernetes kubelet certificates
License: Apache-2.0
URL: %{project_url}
AutoReqProv: no

%description
It holds the kubelet-certs command, which is also a kubectl plugin, and a
systemd unit that keeps a node's serving certificate renewed. The unit is not
enabled.

%install
cp -a %{files_root}/. %{buildroot}

%post -f %{scripts_folder}/after-install

%preun -f %{scripts_folder}/before-removal

%files
%defattr(-,root,root)
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/systemd/system-preset/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/kubelet-certs
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%license /usr/share/doc/kubelet-certs
