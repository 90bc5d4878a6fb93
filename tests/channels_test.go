package tests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// scheduleFarOff has a channel roll daily, but not during the test. It returns the schedule as it is shown.
func scheduleFarOff(c *harness.Cluster, channel string) string {
	at := time.Now().UTC().Format("15:04") // which Tokyo's clocks passed nine hours ago
	c.MustRun("", "roll", channel, "--daily", at, "--zone", "Asia/Tokyo")
	return at + " Asia/Tokyo"
}

func TestChannelsAreSeenWithTheirDays(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	cl, ctx := c.Client(), c.Context()
	for range 3 {
		c.MustRun("a\nb\n", "record", "fx/orders")
		_, err := cl.RollChannel(ctx, client.Name{Text: "fx/orders"})
		harness.Must(t, err)
	}
	schedule := scheduleFarOff(c, "fx/orders")
	c.MustRun("state", "snapshot", "save", "fx/orders", "engine", "6")
	c.MustRun("a\n", "record", "fx/orders", "--stream", "7")
	for range 2 {
		c.MustRun("", "stop", fmt.Sprint(c.Record("ended", client.StartOptions{})))
	}
	c.Producer(c.Record("quotes", client.StartOptions{}), harness.Load{Rate: 1000}).Start()

	harness.WaitFor(t, "quotes to be the busiest", func() bool {
		busiest, more, err := cl.BusiestChannels(ctx, "", 1)
		harness.Must(t, err)
		return more && busiest[0].Name == "quotes" && busiest[0].Rate > 0 && busiest[0].Producers == 1
	})
	found, err := cl.Channels(ctx, "FX/")
	harness.Must(t, err)
	days, err := cl.List(ctx, client.Filter{Channel: "fx/orders", Stream: new(client.DefaultStream)})
	harness.Must(t, err)
	var bytes int64
	for _, day := range days {
		bytes += day.Bytes
	}
	if len(found) != 2 || found[1].Stream != 7 {
		t.Fatalf("the search found %+v", found)
	}
	if got := found[0]; got.Days != 4 || got.Start != 0 || got.End != 6 || got.Bytes != bytes ||
		got.Recording != days[3].ID || !got.Since.Equal(days[0].Created) {
		t.Errorf("the channel is %+v, of the days %+v", got, days)
	}

	var paged []string
	for after, more := client.RecordingID(0), true; more; {
		response, err := http.Get(fmt.Sprintf("http://%s/v1/channels?limit=1&after=%d", c.Members[0].Listen, after))
		harness.Must(t, err)
		var page struct {
			Channels []client.Channel
			More     bool
			After    client.RecordingID
		}
		harness.Must(t, json.NewDecoder(response.Body).Decode(&page))
		harness.Must(t, response.Body.Close())
		paged, after, more = append(paged, page.Channels[0].Name), page.After, page.More
	}
	if want := []string{"fx/orders", "fx/orders", "ended", "quotes"}; !slices.Equal(paged, want) {
		t.Errorf("the pages have %q, want %q", paged, want)
	}

	const date = `\d{4}-\d\d-\d\d`
	for line, pattern := range map[string]string{
		"channels":           `ended .*\nfx/orders +1 +active .* 4 +` + date + ` +0\.\.6 .*` + schedule,
		"status":             `(?s)MSG/S.*fx/orders +1 +active +\d+ +0\.\.6 .*\nended +1 +stopped[^\n]*\n$`,
		"list":               `\n1 +fx/orders .* ` + date + `T\S+ +` + date + `T\S+\n`,
		"list --snapshots":   `tapedeck\.snapshot/`,
		"list --json":        `tapedeck\.snapshot/`,
		"describe 2":         `day +2 of .* recording 1\nday before +recording 1\nday after +recording 3\n`,
		"describe 4 --by-id": `rolls daily +` + schedule + `\nnext roll +` + date,
	} {
		shown := c.MustRun("", strings.Fields(line)...)
		unwanted := strings.Contains(shown, "tapedeck.snapshot") && !strings.Contains(pattern, "snapshot")
		if unwanted || !regexp.MustCompile(pattern).MatchString(shown) {
			t.Errorf("%s shows:\n%s", line, shown)
		}
	}
	if got := c.Run("", "channels", "--busiest", "1001"); got.Code != 2 || !strings.Contains(got.Stderr, "1 to 1000") {
		t.Errorf("too many give %+v", got)
	}
}
