package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/browser"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// With TAPEDECK_TEST_SCREENSHOTS=DIR, this waits for the charts to fill and saves what it sees.
func TestStatusPage(t *testing.T) {
	t.Parallel()
	screenshots := os.Getenv("TAPEDECK_TEST_SCREENSHOTS")
	load, catchUpRate := harness.Load{Size: 1000}, "256KiB"
	if screenshots != "" {
		load, catchUpRate = harness.Load{Size: 200, Rate: 10_000}, "8MiB"
	}
	c := harness.New(t, harness.Options{Aeron: screenshots == ""})
	serving := c.Others(c.Leader())[0]
	tab := browser.Open(t, serving.Listen)
	shows := func(expression, pattern string) {
		t.Helper()
		harness.Eventually(t, expression+" to match "+pattern, func() error {
			if got := tab.Eval(expression); !regexp.MustCompile(pattern).MatchString(got) {
				return fmt.Errorf("it is %q; the browser said %q", got, tab.Complaints)
			}
			return nil
		})
	}
	text := func(id string) string { return fmt.Sprintf("document.getElementById(%q).innerText", id) }
	save := func(name string) {
		if screenshots != "" {
			harness.Must(t, os.WriteFile(filepath.Join(screenshots, name+".png"), tab.Screenshot(), 0o644))
		}
	}

	p := c.Producer(c.Record("orders", client.StartOptions{}), load).Send(8000).Start()
	c.Record("<script>", client.StartOptions{})
	markup := c.Record("<img src=x onerror=alert(1)>", client.StartOptions{Start: 1<<60 + 1})
	shows(text("health"), "^healthy$")
	shows(text("members"), `(?s)n1\s.*live.*n2\s.*live.*n3\s.*live`)
	shows(text("members"), regexp.QuoteMeta(serving.Listen)+`\s+`+regexp.QuoteMeta(serving.Aeron)+`\s*follower`)
	shows(`document.getElementById("aeron").hidden`, fmt.Sprint(serving.Aeron == ""))
	shows(text("recordings"), `(?s)<img src=x onerror=alert\(1\)>.*1,152,921,504,606,846,977.*<script>.*orders`)
	shows(`document.querySelectorAll("main script, main img").length`, "^0$")
	shows(text("rate"), `^[1-9].* messages/s`)
	shows(text("p99"), `^p99 \d.*s$`)
	shows(`document.querySelector("#latency-chart path").getAttribute("d")`, `^M[\d. ]+h0`)
	c.MustRun("", "stop", fmt.Sprint(markup))
	c.MustRun("", "purge", fmt.Sprint(markup), "--yes")
	if screenshots != "" {
		began := tab.Eval("(samples = samples.slice(-1), Date.now())") // without the first burst
		shows("Date.now() - "+began+" > 26e3", "true")
	}
	save("healthy")

	replaced := c.Others(serving, c.Leader())[0]
	c.Forget(replaced)
	c.Join("n4", "--replace", replaced.Name, "--catch-up-rate", catchUpRate)
	shows(text("health"), "^degraded$")
	shows(text("members"), `(?s)`+replaced.Name+`\s[^\n]*down.*n4\s.*learner.*replaying.*\d+% from n\d`)
	shows(text("problems"), replaced.Name+" is down")
	shows(`document.querySelector("progress").value > 0`, "true")
	if screenshots != "" {
		shows(`document.querySelector("progress").value > 50`, "true")
	}
	save("light")
	const background = "getComputedStyle(document.body).backgroundColor"
	light := tab.Eval(background)
	if tab.Prefer("dark"); tab.Eval(background) == light {
		t.Errorf("the background is %s in the dark too", light)
	}
	save("dark")
	tab.Resize(390)
	shows("document.documentElement.scrollWidth", "^390$")
	save("narrow")
	tab.Resize(1040)

	p.Stop()
	serving.Kill()
	shows(text("health"), "^unknown$")
	shows(`document.querySelector("#silence:not([hidden])").innerText`, "is not answering.*What follows is from")
	save("silent")
	serving.Start()
	shows(`document.getElementById("silence").hidden`, "true")
	shows(`performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin + "/"))`, "true")
	if len(tab.Complaints) > 0 {
		t.Errorf("the browser said %q", tab.Complaints)
	}
}
