package dashboard

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"nightgrid/internal/lab/labtest"
)

func TestPrometheus(t *testing.T) {
	r := labtest.New(t, programs)
	root, alice := r.Root(), r.AddUser("alice")
	r.Serve(school("Lab 1") + "[[room]]\nname = 'spare'\nalways_free = true\n")
	r.Agent("server-1")
	root.Run("node", "approve", "server-1", "--room", "spare")
	alice.Run("run", "--name", "secret", "sleep", "2")
	metrics := root.Shell("curl -sf http://127.0.0.1:7170/metrics | tee metrics; promtool check metrics < metrics")
	if leak := regexp.MustCompile("alice|secret|server-1").FindString(metrics); leak != "" {
		t.Errorf("the metrics name %s", leak)
	}
	rules, err := filepath.Abs("../../monitoring/alerts.yml")
	r.Must(err)
	for _, args := range [][]string{{"check", "rules", "--lint-fatal", rules}, {"test", "rules", "alerts_test.yml"}} {
		if output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %q: %v\n%s", args, err, output)
		}
	}

	manual, err := os.ReadFile("../../docs/monitoring.md")
	r.Must(err)
	config := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(manual)[1]
	root.Write("prometheus.yml", "global: {scrape_interval: 1s, evaluation_interval: 1s}\n"+strings.Replace(string(config), "nightgrid-alerts.yml", rules, 1))
	r.Daemon(r.Host, "prometheus", "ready to receive",
		"prometheus --web.listen-address 127.0.0.1:9090 --storage.tsdb.path "+r.Path("tsdb")+" --config.file "+filepath.Join(root.Dir, "prometheus.yml"))
	hasData := func(query string) bool {
		return strings.Contains(root.Exec("/usr/bin/promtool", "query", "instant", "http://127.0.0.1:9090", query).Stdout, "=>")
	}
	r.Until("three scrapes", func() bool { return hasData(`sum_over_time(up{job="nightgrid"}[1m]) >= 3`) })
	for _, query := range []string{`nightgrid_room_traffic_bytes_total{room="spare",kind="images"} > 0`, "nightgrid_room_core_seconds_total > 0", `nightgrid_attempts_ended_total{outcome="completed"} == 1`} {
		if !hasData(query) {
			t.Errorf("Prometheus has nothing for %s", query)
		}
	}

	// A virtual machine has no thermometer, and a well site no finding.
	mayBeAbsent := regexp.MustCompile("celsius|findings")
	var grafana struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	board, err := os.ReadFile("../../monitoring/grafana.json")
	r.Must(err, json.Unmarshal(board, &grafana))
	for _, panel := range grafana.Panels {
		if query := regexp.MustCompile(`\$__\w+`).ReplaceAllString(panel.Targets[0].Expr, "1m"); !hasData(query) && !mayBeAbsent.MatchString(query) {
			t.Errorf("Prometheus has nothing for the panel of %s", query)
		}
	}
	alerts, err := os.ReadFile(rules)
	r.Must(err)
	for _, name := range regexp.MustCompile(`nightgrid_\w+`).FindAllString(string(alerts)+string(manual), -1) {
		if !strings.Contains(metrics, "# TYPE "+name+" ") && !mayBeAbsent.MatchString(name) {
			t.Errorf("the rules or the manual name %s, which the head does not have", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (nightgrid_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(string(manual), "`"+match[1]+"`") {
			t.Errorf("the manual lacks %s", match[1])
		}
	}
	r.KillHead()
	r.Until("an alert", func() bool { return hasData(`ALERTS{alertname="NightgridHeadDown"}`) })
}
