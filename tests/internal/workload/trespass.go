package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// Trespassers are the clients that have the Keys of those names.
type Trespassers struct{ Outsider, Stranger, Reader *client.Client }

// attempt is a call about a lane's recording. It returns what the caller was told.
type attempt struct {
	what string
	// outsider and reader are the outcomes that those must get. A call that the reader may make has none for it.
	outsider, reader check.Outcome
	// byName is set if the call names the channel, which its refusal may then repeat.
	byName       bool
	aboutOneSite bool
	call         func(context.Context, *client.Client, *Lane) (any, error)
}

var attempts = []attempt{
	lists("list", func(ctx context.Context, c *client.Client) (any, error) { return c.List(ctx, client.Filter{}) }),
	lists("channels", func(ctx context.Context, c *client.Client) (any, error) { return c.Channels(ctx, "") }),
	lists("consumers", func(ctx context.Context, c *client.Client) (any, error) { return c.Consumers(ctx, "") }),
	lists("producers", func(ctx context.Context, c *client.Client) (any, error) { return c.Producers(ctx) }),
	lists("replays", func(ctx context.Context, c *client.Client) (any, error) { return c.Replays(ctx) }),
	lists("subscriptions", func(ctx context.Context, c *client.Client) (any, error) {
		return c.AeronSubscriptions(ctx)
	}),
	lists("status", func(ctx context.Context, c *client.Client) (any, error) { return c.Status(ctx) }),
	{
		what: "describe", outsider: check.NotFound,
		call: func(ctx context.Context, c *client.Client, l *Lane) (any, error) {
			return c.Describe(ctx, l.Recording())
		},
	},
	{
		what: "replay", outsider: check.NotFound,
		call: func(ctx context.Context, c *client.Client, l *Lane) (any, error) {
			return closing(c.Replay(ctx, l.Recording(), client.ReplayOptions{AllDays: true}))
		},
	},
	{
		what: "consume", outsider: check.NotFound,
		call: func(ctx context.Context, c *client.Client, l *Lane) (any, error) {
			chain := client.RecordingID(l.chain.Load())
			return closing(c.Consume(ctx, nameOf(chain), consumerOn(chain).Consumer, client.ConsumeOptions{}))
		},
	},
	changes("publish", func(ctx context.Context, c *client.Client, l *Lane) (any, error) {
		publisher, err := c.Publisher(ctx, l.Recording(), client.PublisherOptions{Name: Gateway})
		if err == nil {
			_ = publisher.Close(ctx) // it is a violation already
		}
		return nil, err
	}),
	changes("stop", func(ctx context.Context, c *client.Client, l *Lane) (any, error) {
		return c.Stop(ctx, l.Recording())
	}),
	changes("roll", func(ctx context.Context, c *client.Client, l *Lane) (any, error) {
		return c.Roll(ctx, l.Recording())
	}),
	changes("purge", func(ctx context.Context, c *client.Client, l *Lane) (any, error) {
		return nil, c.Purge(ctx, l.Recording())
	}),
	{
		what: "start", outsider: check.Forbidden, reader: check.Forbidden, byName: true,
		call: func(ctx context.Context, c *client.Client, l *Lane) (any, error) {
			return c.Start(ctx, l.Channel, 2, client.StartOptions{})
		},
	},
	{
		what: "handover", outsider: check.Forbidden, reader: check.Forbidden, aboutOneSite: true,
		call: func(ctx context.Context, c *client.Client, _ *Lane) (any, error) { return c.TransferLeader(ctx, "") },
	},
}

func lists(what string, call func(context.Context, *client.Client) (any, error)) attempt {
	ofAll := func(ctx context.Context, c *client.Client, _ *Lane) (any, error) { return call(ctx, c) }
	return attempt{what: what, outsider: check.OK, call: ofAll}
}

func changes(what string, call func(context.Context, *client.Client, *Lane) (any, error)) attempt {
	return attempt{what: what, outsider: check.NotFound, reader: check.Forbidden, call: call}
}

func closing[T interface{ Close() }](opened T, err error) (any, error) {
	if err == nil {
		opened.Close()
	}
	return nil, err
}

// Trespass keeps making calls on the lanes that the callers have no right to.
func (who Trespassers) Trespass(ctx context.Context, random *rand.Rand, lanes []*Lane) {
	for Pause(ctx, random, 600*time.Millisecond) {
		a, l := Pick(random, attempts), Pick(random, lanes)
		c, trespass := who.Outsider, check.Trespass{Caller: "the outsider", Due: a.outsider}
		switch draw := random.IntN(4); {
		case draw == 0:
			c, trespass = who.Stranger, check.Trespass{Caller: "the stranger", Due: check.Unauthorized}
		case draw == 1 && a.reader != "":
			c, trespass = who.Reader, check.Trespass{Caller: "the reader", Due: a.reader}
		}
		trespass.What, trespass.AboutOneSite, trespass.Call = a.what, a.aboutOneSite, l.Now()
		answer, err := a.call(ctx, c, l)
		if c != who.Reader && !a.byName {
			text, _ := json.Marshal(answer) // each is an answer of the API
			trespass.Told = fmt.Sprint(string(text), " ", err)
		}
		l.noteTrespass(trespass, err)
	}
}

func (j *Journal) noteTrespass(trespass check.Trespass, err error) {
	trespass.Return = j.Now()
	trespass.Outcome, _ = outcomeOf(err)
	j.With(func(h *check.History) { h.Trespasses = append(h.Trespasses, trespass) })
}
