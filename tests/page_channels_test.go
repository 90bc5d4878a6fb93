package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/browser"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestThePageShowsChannelsConsumersAndMessages(t *testing.T) {
	t.Parallel()
	const (
		markup = `<img src=x onerror=alert(1)>&stream=2#"/..`
		far    = 1<<60 + 1
	)
	c := harness.New(t, harness.Options{Members: 1})
	cl, ctx := c.Client(), c.Context()
	roll := func(channel string) client.RecordingID {
		next, err := cl.RollChannel(ctx, client.Name{Text: channel})
		harness.Must(t, err)
		return next.ID
	}
	consume := func(channel, name string) {
		consumer, err := cl.Consume(ctx, client.Name{Text: channel}, name, client.ConsumeOptions{Follow: true})
		harness.Must(t, err)
		t.Cleanup(func() { consumer.Close() })
	}
	id := c.Record(markup, client.StartOptions{Start: far})
	for i, message := range []string{
		"x" + strings.Repeat("é", 1<<20), "\x00\xff\x1b\u202e", "", "</pre><script>alert(1)</script>\nsecond line",
	} {
		harness.Must(t, cl.AppendAt(ctx, id, far+client.Position(i), []byte(message)))
	}
	roll(markup)
	consume(markup, "<b>drop-copy</b>")
	c.MustRun("dots\n", "record", "..")
	for i := range 15 {
		c.MustRun("", "stop", fmt.Sprint(c.Record(fmt.Sprint("old/", i), client.StartOptions{})))
	}
	c.MustRun("buy 1\n", "record", "fx/orders")
	schedule := scheduleFarOff(c, "fx/orders")
	consume("fx/orders", "risk")
	c.Producer(roll("fx/orders"), harness.Load{Rate: 200}).Start()

	tab := statusPage{t, browser.Open(t, c.Members[0].Listen)}
	click := func(selector string) { tab.Eval(fmt.Sprintf("document.querySelector(%q).click()", selector)) }
	search := func(words string) {
		tab.Eval(fmt.Sprintf(`(byId("search").value = %q, byId("search").dispatchEvent(new Event("input")))`, words))
	}
	saveBoth := func(name string) {
		tab.save(name)
		tab.Resize(390)
		tab.shows("document.documentElement.scrollWidth", "^390$")
		tab.save(name + "-narrow")
		tab.Resize(1040)
	}
	const rows = `byId("channels").children.length`
	tab.shows(textOf("channels"), `^fx/orders\tactive\t[1-9][\d.]*\t[0-9a-f]{16}\t2\t`+schedule)
	tab.shows(textOf("channels"), `<img src=x .*\t1,152,921,504,606,846,977.– 1,152,921,504,606,846,981\t`)
	tab.shows(textOf("consumers"), `^risk\tfx/orders\t.*\n<b>drop-copy</b>\t<img .*\t4\t.*\t1,152,921,504,606,846,977$`)
	tab.shows(rows, "^10$")
	saveBoth("channels")
	click("#more-channels")
	tab.shows(rows, "^18$")
	search("no such thing")
	tab.shows(textOf("channels-note"), "^No channels match")
	search("<IMG")
	tab.shows(rows, "^1$")
	tab.shows(textOf("consumers"), `^<b>[^\n]*$`)

	click("#channels a")
	tab.shows(textOf("days"), `^2\t2\tactive\t.*\t0\n1\t1\tstopped\t.*\t4$`)
	tab.shows(textOf("messages"), `(?s)^1,152,921,504,606,846,980\s.*</pre><script>alert\(1\)</script>\nsecond line`+
		`.*0 bytes.*\\u\{0\}\x{fffd}\\u\{1b\}\\u\{202e\}.*the first 1,024 of 2,097,153 bytes\s+xé{511} …$`)
	tab.shows(`document.querySelectorAll(":is(main, dialog) :is(script, img), td b").length`, "^0$")
	saveBoth("messages")
	click("#as-hex")
	tab.shows(textOf("messages"), `\n00 ff 1b e2 80 ae\n`)
	tab.Prefer("dark")
	saveBoth("hex")
	click("#as-text")
	click("#close")
	tab.shows("location.hash", "^$")

	search("..")
	tab.shows(textOf("channels"), `(?m)^\.\.\t`)
	click(`#channels a[href^="#channel=..&"]`)
	tab.shows(textOf("messages"), `\ndots$`)
	tab.Eval(`location.hash = "channel=gone"`)
	tab.shows(textOf("messages-note"), `no recording of channel "gone"`)
	if len(tab.Complaints) > 0 {
		t.Errorf("the browser said %q", tab.Complaints)
	}
}

func TestThePageShowsATeamOnlyItsOwn(t *testing.T) {
	t.Parallel()
	f := newCertsFolder(t)
	f.run("token", "ops", "--role", "admin")
	f.run("token", "desk", "--role", "read", "--channels", "fx/*")
	c := harness.New(t, harness.Options{
		Members: 1, Flags: []string{"--tokens", f.path("tokens")},
		Client: client.Options{Token: strings.TrimSpace(f.read("ops.token"))},
	})
	for _, channel := range []string{"secret", "fx/eur"} {
		harness.Must(t, c.Client().AppendAt(c.Context(), c.Record(channel, client.StartOptions{}), 0, []byte("in "+channel)))
		_, err := c.Client().SetConsumer(c.Context(), client.Name{Text: channel}, "of "+channel, 0)
		harness.Must(t, err)
	}

	tab := statusPage{t, browser.OpenWithToken(t, c.Members[0].Listen, strings.TrimSpace(f.read("desk.token")))}
	tab.shows(textOf("health"), "(?i)^healthy$")
	tab.shows(textOf("channels"), `^fx/eur\t[^\n]*$`)
	tab.shows(textOf("consumers"), `^of fx/eur\t[^\n]*$`)
	tab.shows(`byId("charts").offsetHeight`, "^0$")
	tab.shows(`document.body.innerText.includes("secret")`, "^false$")
	tab.save("team")
	tab.Eval(`location.hash = "channel=fx/eur"`)
	tab.shows(textOf("messages"), `\nin fx/eur$`)
	tab.Eval(`location.hash = "channel=secret"`)
	tab.shows(textOf("messages-note"), `no recording of channel "secret"`)
	tab.shows(`byId("days").children.length + byId("messages").children.length`, "^0$")
}
