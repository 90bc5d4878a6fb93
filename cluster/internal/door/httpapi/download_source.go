package httpapi

import (
	"context"
	"iter"
	"math"
	"net/http"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
)

// source is what a download reads: a client's Reader or its Consumer.
type source interface {
	format.Replay
	Messages(context.Context) iter.Seq2[client.Message, error]
	Buffered() bool
	Close()
}

// openedConsumer is a consumer that the caller has opened. It is zero for a plain replay.
type openedConsumer struct {
	name       string
	generation client.Index
}

func decodeConsumersChannel(p *parameters) string { return p.Get("channel") }

func decodeConsumer(p *parameters) openedConsumer {
	if !p.Has("consumer") && !p.Has("generation") {
		return openedConsumer{}
	}
	opened := openedConsumer{p.Get("consumer"), client.Index(p.numberUpTo("generation", math.MaxUint64))}
	if opened.name == "" || opened.generation == 0 {
		p.refuse("consumer goes with generation, which POST /v1/consumers/open returns; give both")
	}
	for _, name := range []string{"since", "last", "stale", "allow_purged"} {
		if p.Has(name) {
			p.refuse("a consumer begins at its cursor, so %s has no place; move it with POST /v1/consumers/set", name)
		}
	}
	return opened
}

func (d *Door) openSource(
	r *http.Request, name client.Name, options client.ReplayOptions, consumer openedConsumer,
) (source, error) {
	s := d.parts.Load().Service
	if consumer == (openedConsumer{}) {
		return s.OpenReader(r.Context(), callerOf(r), name, options)
	}
	return s.ResumeConsumer(r.Context(), callerOf(r), name, consumer.name, client.ConsumeOptions{
		Generation: consumer.generation,
		From:       options.From, Length: options.Length, Until: options.Until, Follow: options.Follow,
	})
}
