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

type statusPage struct {
	t *testing.T
	*browser.Tab
}

// shows waits for a JavaScript expression's value to match.
func (p statusPage) shows(expression, pattern string) {
	p.t.Helper()
	harness.Eventually(p.t, expression+" to match "+pattern, func() error {
		if got := p.Eval(expression); !regexp.MustCompile(pattern).MatchString(got) {
			return fmt.Errorf("it is %q; the browser said %q", got, p.Complaints)
		}
		return nil
	})
}

// save takes a screenshot, if TAPEDECK_TEST_SCREENSHOTS names a folder for it.
func (p statusPage) save(name string) {
	if folder := os.Getenv("TAPEDECK_TEST_SCREENSHOTS"); folder != "" {
		harness.Must(p.t, os.WriteFile(filepath.Join(folder, name+".png"), p.Screenshot(), 0o644))
	}
}

func textOf(id string) string { return fmt.Sprintf("document.getElementById(%q).innerText", id) }

// If screenshots are asked for, this waits for the charts to fill.
func TestStatusPage(t *testing.T) {
	t.Parallel()
	screenshots := os.Getenv("TAPEDECK_TEST_SCREENSHOTS")
	load, catchUpRate := harness.Load{Size: 1000}, "256KiB"
	if screenshots != "" {
		load, catchUpRate = harness.Load{Size: 200, Rate: 10_000}, "8MiB"
	}
	c := harness.New(t, harness.Options{Aeron: screenshots == ""})
	serving := c.Others(c.Leader())[0]
	tab := statusPage{t, browser.Open(t, serving.Listen)}

	p := c.Producer(c.Record("orders", client.StartOptions{}), load).Send(8000).Start()
	c.Record("<script>", client.StartOptions{})
	markup := c.Record("<img src=x onerror=alert(1)>", client.StartOptions{Start: 1<<60 + 1})
	tab.shows(textOf("health"), "^healthy$")
	tab.shows(textOf("members"), `(?s)n1\s.*live.*n2\s.*live.*n3\s.*live`)
	tab.shows(textOf("members"), regexp.QuoteMeta(serving.Listen)+`\s+`+regexp.QuoteMeta(serving.Aeron)+`\s*follower`)
	tab.shows(`document.getElementById("aeron").hidden`, fmt.Sprint(serving.Aeron == ""))
	tab.shows(textOf("channels"), `(?s)orders.*<img src=x onerror=alert\(1\)>.*1,152,921,504,606,846,977.*<script>`)
	tab.shows(`document.querySelectorAll("main script, main img").length`, "^0$")
	tab.shows(textOf("rate"), `^[1-9].* messages/s`)
	tab.shows(textOf("p99"), `^p99 \d.*s$`)
	tab.shows(`document.querySelector("#latency-chart path").getAttribute("d")`, `^M[\d. ]+h0`)
	c.MustRun("", "stop", fmt.Sprint(markup))
	c.MustRun("", "purge", fmt.Sprint(markup), "--yes")
	if screenshots != "" {
		began := tab.Eval("(samples = samples.slice(-1), Date.now())") // without the first burst
		tab.shows("Date.now() - "+began+" > 26e3", "true")
	}
	tab.save("healthy")

	replaced := c.Others(serving, c.Leader())[0]
	c.Forget(replaced)
	c.Join("n4", "--replace", replaced.Name, "--catch-up-rate", catchUpRate)
	tab.shows(textOf("health"), "^degraded$")
	tab.shows(textOf("members"), `(?s)`+replaced.Name+`\s[^\n]*down.*n4\s.*learner.*replaying.*\d+% from n\d`)
	tab.shows(textOf("problems"), replaced.Name+" is down")
	tab.shows(`document.querySelector("progress").value > 0`, "true")
	if screenshots != "" {
		tab.shows(`document.querySelector("progress").value > 50`, "true")
	}
	tab.save("light")
	const background = "getComputedStyle(document.body).backgroundColor"
	light := tab.Eval(background)
	if tab.Prefer("dark"); tab.Eval(background) == light {
		t.Errorf("the background is %s in the dark too", light)
	}
	tab.save("dark")
	tab.Resize(390)
	tab.shows("document.documentElement.scrollWidth", "^390$")
	tab.save("narrow")
	tab.Resize(1040)

	p.Stop()
	serving.Kill()
	tab.shows(textOf("health"), "^unknown$")
	tab.shows(`document.querySelector("#silence:not([hidden])").innerText`, "is not answering.*What follows is from")
	tab.save("silent")
	serving.Start()
	tab.shows(`document.getElementById("silence").hidden`, "true")
	tab.shows(`performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin + "/"))`, "true")
	if len(tab.Complaints) > 0 {
		t.Errorf("the browser said %q", tab.Complaints)
	}
}
