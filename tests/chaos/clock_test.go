//go:build linux

package chaos

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestClockJumpsReachTheStamps(t *testing.T) {
	clock := filepath.Join(t.TempDir(), "clock")
	harness.Must(t, os.WriteFile(clock, []byte("48h"), 0o600))
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true})
	c.Members[0].Env = []string{clockVariable + "=" + clock}
	c.Members[0].Start()
	id := c.Record("orders", client.StartOptions{})
	c.Producer(id, harness.Load{}).Send(1)

	recording, err := c.Client().Describe(c.Context(), id)
	harness.Must(t, err)
	reader, err := c.Client().Replay(c.Context(), id, client.ReplayOptions{})
	harness.Must(t, err)
	defer reader.Close()
	message, err := reader.Next(c.Context())
	harness.Must(t, err)
	if tomorrow := time.Now().Add(24 * time.Hour); message.Time.Before(tomorrow) || recording.Created.Before(tomorrow) {
		t.Errorf("with the clock two days ahead, the recording has the time %v and its message %v", recording.Created, message.Time)
	}
}

func TestOneWrongClockDeletesAndMisdatesNothing(t *testing.T) {
	c := harness.New(t, harness.Options{Unstarted: true})
	for _, m := range c.Members {
		m.Env = []string{clockVariable + "=" + m.RunDir + ".clock"}
	}
	harness.Start(c.Members...)
	began, operator, ctx := time.Now(), c.Client(), c.Context()
	id := c.Record("orders", client.StartOptions{})
	p := c.Producer(id, harness.Load{}).Send(1)
	_, err := operator.SetRetention(ctx, id, client.Retention{MaxAge: time.Hour})
	harness.Must(t, err)

	wrong := c.Leader()
	for skew, direction := range map[string]string{"48h": "ahead of", "-48h": "behind"} {
		harness.Must(t, os.WriteFile(wrong.RunDir+".clock", []byte(skew), 0o600))
		p.Send(1)
		// A restart leaves it no memory of the right time.
		wrong.Stop()
		wrong.Start()
		c.MakeLeader(wrong)
		p.Send(1)
		c.WaitStatus("the skew", func(s client.Status) bool {
			problems := strings.Join(s.Problems, "\n")
			return s.Health == client.Degraded && strings.Contains(problems, "the clock of "+wrong.Name) && strings.Contains(problems, direction)
		})
	}
	harness.Must(t, os.Remove(wrong.RunDir+".clock"))
	c.WaitHealthy()
	c.Intact(p.Send(1))
	reader, err := operator.Replay(ctx, id, client.ReplayOptions{From: &client.Cursor{}})
	harness.Must(t, err)
	defer reader.Close()
	for message, err := range reader.Messages(ctx) {
		harness.Must(t, err)
		if message.Time.Before(began.Add(-time.Minute)) || message.Time.After(time.Now().Add(time.Minute)) {
			t.Errorf("position %d is stamped %v", message.Position, message.Time)
		}
	}
}
