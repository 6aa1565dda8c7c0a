version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - errorlint
    - forcetypeassert
    - gocritic
    - gosec
    - misspell
    - modernize
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      # Files that must be whole are synced, which reports what Close would.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln, os.RemoveAll]
    gosec:
      excludes:
        - G104 # errcheck's job
        - G115 # system calls take every width of integer
        - G204 # running the user's programs is the product
        - G301 # users must reach the socket and the kits
        - G302
        - G304 # so is opening the user's files
        - G306
        - G702
        - G703
        - G704 # a calendar's URL is the administrator's to choose
    misspell:
      locale: UK
      ignore-rules: [signaled, signaling, customized, color, unmarshaling, serialize, initialize, finalize]
  exclusions:
    rules:
      - linters: [errcheck]
        text: '\.Close` is not checked'
      - linters: [gosec]
        text: G103 # Windows takes pointers in no other way
        path: _windows\.go
      - linters: [gosec]
        text: G404 # seeded on purpose
        path: (_test\.go|qemu-tests/)
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
