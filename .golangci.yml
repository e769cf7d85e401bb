version: "2"

run:
  build-tags: [extras]
  relative-path-mode: cfg
  allow-serial-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign

  settings:
    depguard:
      # Imports point down this list only, in tests too, except that client's examples run on clienttest:
      #   cmd, examples, integration > metrics, clientotel, clienttest, stock, nocache >
      #   client > cas > guard > failover > ring > internal
      rules:
        optional:
          files: ["${config-path}/metrics/**", "${config-path}/clientotel/**", "${config-path}/clienttest/**", "${config-path}/stock/**", "${config-path}/nocache/**"]
          deny:
            - {pkg: github.com/twinring/twinring/cmd, desc: &up imports point down the layout only}
            - {pkg: github.com/twinring/twinring/examples, desc: *up}
            - {pkg: github.com/twinring/twinring/integration, desc: *up}
        client:
          files: ["${config-path}/client/**"]
          deny:
            - {pkg: github.com/twinring/twinring/cmd, desc: *up}
            - {pkg: github.com/twinring/twinring/examples, desc: *up}
            - {pkg: github.com/twinring/twinring/integration, desc: *up}
            - {pkg: github.com/twinring/twinring/metrics, desc: *up}
            - {pkg: github.com/twinring/twinring/stock, desc: *up}
            - {pkg: github.com/twinring/twinring/nocache, desc: *up}
        cas:
          files: ["${config-path}/cas/**"]
          deny:
            - {pkg: github.com/twinring/twinring/cmd, desc: *up}
            - {pkg: github.com/twinring/twinring/examples, desc: *up}
            - {pkg: github.com/twinring/twinring/integration, desc: *up}
            - {pkg: github.com/twinring/twinring/metrics, desc: *up}
            - {pkg: github.com/twinring/twinring/stock, desc: *up}
            - {pkg: github.com/twinring/twinring/nocache, desc: *up}
            - {pkg: github.com/twinring/twinring/client, desc: *up}
        guard:
          files: ["${config-path}/guard/**"]
          deny:
            - {pkg: github.com/twinring/twinring/cmd, desc: *up}
            - {pkg: github.com/twinring/twinring/examples, desc: *up}
            - {pkg: github.com/twinring/twinring/integration, desc: *up}
            - {pkg: github.com/twinring/twinring/metrics, desc: *up}
            - {pkg: github.com/twinring/twinring/stock, desc: *up}
            - {pkg: github.com/twinring/twinring/nocache, desc: *up}
            - {pkg: github.com/twinring/twinring/client, desc: *up}
            - {pkg: github.com/twinring/twinring/cas, desc: *up}
        failover:
          files: ["${config-path}/failover/**"]
          deny:
            - {pkg: github.com/twinring/twinring/cmd, desc: *up}
            - {pkg: github.com/twinring/twinring/examples, desc: *up}
            - {pkg: github.com/twinring/twinring/integration, desc: *up}
            - {pkg: github.com/twinring/twinring/metrics, desc: *up}
            - {pkg: github.com/twinring/twinring/stock, desc: *up}
            - {pkg: github.com/twinring/twinring/nocache, desc: *up}
            - {pkg: github.com/twinring/twinring/client, desc: *up}
            - {pkg: github.com/twinring/twinring/cas, desc: *up}
            - {pkg: github.com/twinring/twinring/guard, desc: *up}
        ring:
          files: ["${config-path}/ring/**"]
          deny:
            - {pkg: github.com/twinring/twinring/cmd, desc: *up}
            - {pkg: github.com/twinring/twinring/examples, desc: *up}
            - {pkg: github.com/twinring/twinring/integration, desc: *up}
            - {pkg: github.com/twinring/twinring/metrics, desc: *up}
            - {pkg: github.com/twinring/twinring/stock, desc: *up}
            - {pkg: github.com/twinring/twinring/nocache, desc: *up}
            - {pkg: github.com/twinring/twinring/client, desc: *up}
            - {pkg: github.com/twinring/twinring/cas, desc: *up}
            - {pkg: github.com/twinring/twinring/guard, desc: *up}
            - {pkg: github.com/twinring/twinring/failover, desc: *up}
        internal:
          files: ["${config-path}/internal/**"]
          deny:
            - {pkg: github.com/twinring/twinring/cmd, desc: *up}
            - {pkg: github.com/twinring/twinring/examples, desc: *up}
            - {pkg: github.com/twinring/twinring/integration, desc: *up}
            - {pkg: github.com/twinring/twinring/metrics, desc: *up}
            - {pkg: github.com/twinring/twinring/stock, desc: *up}
            - {pkg: github.com/twinring/twinring/nocache, desc: *up}
            - {pkg: github.com/twinring/twinring/client, desc: *up}
            - {pkg: github.com/twinring/twinring/cas, desc: *up}
            - {pkg: github.com/twinring/twinring/guard, desc: *up}
            - {pkg: github.com/twinring/twinring/failover, desc: *up}
            - {pkg: github.com/twinring/twinring/ring, desc: *up}
        prometheus:
          files: [$all, "!${config-path}/metrics/**", "!${config-path}/cmd/**"]
          deny:
            - {pkg: github.com/prometheus, desc: only metrics and cmd may depend on Prometheus}
        opentelemetry:
          files: [$all, "!${config-path}/clientotel/**", "!${config-path}/integration/**"]
          deny:
            - {pkg: go.opentelemetry.io, desc: only clientotel may depend on OpenTelemetry}
    errcheck:
      check-type-assertions: true
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      forbid:
        - {pattern: '^(fmt\.Print.*|print|println|log\.(Print|Fatal|Panic).*)$', msg: a library logs only to the logger it was given}
        - {pattern: ^panic$, msg: return an error}
    gocognit:
      min-complexity: 30
    gocritic:
      disabled-checks: [appendAssign, mapKey]
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable: [require-error, float-compare]

  exclusions:
    presets: [std-error-handling]
    rules:
      - path: ^(cmd|examples|integration)/|_test\.go$
        linters: [forbidigo]
      # gomemcache's errors are promised unwrapped, which only == can test.
      - path: _test\.go$
        linters: [errorlint]
        text: comparing with
      - linters: [revive]
        text: ^unused-parameter
