version: "2"

run:
  build-tags: [e2e]
  relative-path-mode: cfg

linters:
  # On top of the standard set: errcheck, govet, ineffassign, staticcheck and unused.
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - loggercheck
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - usetesting

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming

    # Imports point one way, as the table in docs/architecture.md shows.
    depguard:
      rules:
        podinfo:
          files: ["**/internal/podinfo/**", "!$test"]
          deny:
            - {pkg: github.com/numafit/numafit, desc: podinfo is the lowest layer}
        numa:
          files: ["**/internal/numa/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/numafit/numafit/internal/podinfo
          deny:
            - {pkg: github.com/numafit/numafit, desc: only podinfo lies below the model}
        on-the-model:
          files: ["**/internal/nrt/**", "**/internal/orders/**", "**/internal/score/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/numafit/numafit/internal/numa
            - github.com/numafit/numafit/internal/podinfo
            - github.com/numafit/numafit/internal/quantity
          deny:
            - {pkg: github.com/numafit/numafit, desc: only the model lies below this package}
        fit:
          files: ["**/internal/fit/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/numafit/numafit/internal/nrt
            - github.com/numafit/numafit/internal/numa
            - github.com/numafit/numafit/internal/orders
            - github.com/numafit/numafit/internal/podinfo
            - github.com/numafit/numafit/internal/score
          deny:
            - {pkg: github.com/numafit/numafit, desc: fit decides, and knows nothing of where a view comes from}
        dra:
          files: ["**/internal/dra/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/numafit/numafit/internal/fit
            - github.com/numafit/numafit/internal/numa
            - github.com/numafit/numafit/internal/orders
            - github.com/numafit/numafit/internal/podinfo
          deny:
            - {pkg: github.com/numafit/numafit, desc: dra decides, and knows nothing of where devices come from}
            - {pkg: k8s.io/kube-scheduler, desc: "kubectl numa decides too, with no scheduler"}
        state:
          files: ["**/internal/cache/**", "**/internal/waitlist/**", "**/internal/earmark/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/numafit/numafit/internal/cache
            - github.com/numafit/numafit/internal/fit
            - github.com/numafit/numafit/internal/nrt
            - github.com/numafit/numafit/internal/numa
            - github.com/numafit/numafit/internal/orders
            - github.com/numafit/numafit/internal/podinfo
          deny:
            - {pkg: github.com/numafit/numafit, desc: these hold state, and are fed from above}
            - {pkg: k8s.io/kube-scheduler, desc: "kubectl numa uses the cache too, with no scheduler"}
            - {pkg: k8s.io/kubernetes/pkg/scheduler, desc: "kubectl numa uses the cache too, with no scheduler"}
        placement:
          files: ["**/internal/placement/**", "!$test"]
          deny:
            - {pkg: github.com/numafit/numafit/internal/kubectlnuma, desc: the controller uses placement too}
            - {pkg: k8s.io/kubernetes/pkg/scheduler, desc: the controller uses placement too}
        pure:
          files: ["**/internal/{podinfo,numa,orders,score,fit,placement}/**", "!$test"]
          deny:
            - {pkg: k8s.io/client-go, desc: a pure package has no clients}
            - {pkg: sigs.k8s.io/controller-runtime, desc: a pure package has no clients}
            - {pkg: k8s.io/kube-scheduler, desc: "kubectl numa decides too, with no scheduler"}
            - {pkg: k8s.io/klog, desc: a pure package does not log}
            - {pkg: k8s.io/utils/clock, desc: a pure package has no clock}
        scheduler-is-private:
          files: ["!**/cmd/scheduler/**", "!**/pkg/noderesourcetopology/**", "!**/internal/scheduler/**", "!**/test/**"]
          deny:
            - {pkg: github.com/numafit/numafit/internal/scheduler, desc: the programs never import each other}
            - {pkg: github.com/numafit/numafit/pkg/noderesourcetopology, desc: the programs never import each other}
        updater-is-private:
          files: ["!**/cmd/nrt-updater/**", "!**/pkg/nrtupdater/**", "!**/internal/updater/**", "!**/test/**", "!$test"]
          deny:
            - {pkg: github.com/numafit/numafit/pkg/nrtupdater, desc: the programs never import each other}
            - {pkg: github.com/numafit/numafit/internal/updater, desc: the programs never import each other}
        controller-is-private:
          files: ["!**/cmd/controller/**", "!**/internal/controller/**", "!**/test/**"]
          deny:
            - {pkg: github.com/numafit/numafit/internal/controller, desc: the programs never import each other}
        other-controllers:
          files: ["**/internal/controller/**", "!**/internal/controller/capacity/**", "!$test"]
          deny:
            - {pkg: github.com/numafit/numafit/internal/cache, desc: only the capacity controller judges pods}
            - {pkg: github.com/numafit/numafit/internal/placement, desc: only the capacity controller judges pods}
        scheduler:
          files: ["**/cmd/scheduler/**", "**/pkg/noderesourcetopology/**", "**/internal/{scheduler,feed,emulation,spread,judge,fleet,leader}/**", "**/apis/**"]
          deny:
            - {pkg: sigs.k8s.io/controller-runtime, desc: the scheduler has its own clients and informers}
        product:
          files: ["!**/cmd/sandbox/**", "!**/internal/sandbox/**", "!**/test/**", "!$test"]
          deny:
            - {pkg: github.com/numafit/numafit/internal/sandbox, desc: the sandbox is for the demo and the tests}
            - {pkg: github.com/numafit/numafit/test, desc: test code stays out of the product}
            - {pkg: k8s.io/kubernetes/pkg/kubelet, desc: only the sandbox and the tests import the kubelet}
        control-plane:
          files: ["!**/cmd/sandbox/**", "!**/internal/sandbox/controlplane/**"]
          deny:
            - {pkg: github.com/numafit/numafit/internal/sandbox/controlplane, desc: the API server is slow to link; run bin/sandbox}
            - {pkg: k8s.io/kubernetes/cmd/kube-apiserver, desc: the API server is slow to link; run bin/sandbox}
            - {pkg: go.etcd.io/etcd/server, desc: only the sandbox's control plane embeds etcd}

  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
