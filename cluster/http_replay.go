package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
)

var contentTypes = map[format.Format]string{
	format.Lines:          "text/plain; charset=utf-8",
	format.LengthPrefixed: "application/octet-stream",
	format.NDJSON:         "application/x-ndjson",
}

func (g *gateway) replay(w http.ResponseWriter, r *http.Request) error {
	p := parseParameters(r, "from", "length", "since", "until", "follow")
	options := client.ReplayOptions{Length: p.number("length"), Since: p.time("since"), Until: p.time("until"), Follow: p.flag("follow")}
	if from := p.number("from"); from != nil {
		options.From = &client.Cursor{Position: client.Position(*from)}
	}
	if !r.ProtoAtLeast(1, 1) {
		p.refuse("in HTTP/1.0 a replay that failed would look complete; use HTTP/1.1, in any proxy too")
	}
	if p.err != nil {
		return p.err
	}
	release, ok := g.downloads.Take(admission.Host(r.RemoteAddr))
	if !ok {
		return fault.New(fault.Limit, "%s is serving %d replays over HTTP, which is its limit; close one or raise max_replays", g.config.Name, g.downloads.Limit())
	}
	defer release()
	reader, err := g.openReader(r.Context(), p, options)
	if err != nil {
		return fault.From(err, fault.Unavailable)
	}
	defer reader.Close()

	header := w.Header()
	header.Set("Content-Type", contentTypes[p.format])
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	header.Set("Cache-Control", "no-store")
	header.Set("Tapedeck-Recording", fmt.Sprint(reader.Recording()))
	header.Set("Tapedeck-From", fmt.Sprint(reader.Cursor().Position))
	if r.Method != http.MethodHead && sendMessages(r.Context(), w, reader, p.format) != nil {
		panic(http.ErrAbortHandler) // the missing last chunk is what tells the caller
	}
	return nil
}

func (g *gateway) openReader(ctx context.Context, p *parameters, options client.ReplayOptions) (*client.Reader, error) {
	c, err := g.client()
	switch {
	case err != nil:
		return nil, err
	case p.channel != "":
		return c.ReplayChannel(ctx, p.channel, options)
	}
	return c.Replay(ctx, p.id, options)
}

// sendMessages flushes whenever it would otherwise wait.
func sendMessages(ctx context.Context, w http.ResponseWriter, reader *client.Reader, f format.Format) error {
	out, control := format.NewWriter(w, f), http.NewResponseController(w)
	if err := control.Flush(); err != nil {
		return err
	}
	for message, err := range reader.Messages(ctx) {
		if err != nil {
			if out.Flush() == nil && f == format.NDJSON {
				_ = json.NewEncoder(w).Encode(map[string]*fault.Error{"error": fault.From(err, fault.Unavailable)})
			}
			_ = control.Flush()
			return err
		}
		if err = out.Write(message); err == nil && !reader.Buffered() {
			if err = out.Flush(); err == nil {
				err = control.Flush()
			}
		}
		if err != nil {
			return err
		}
	}
	return out.Flush()
}
