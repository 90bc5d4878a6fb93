package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sort"
	"strings"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/transport"
)

// maxRanges bounds an answer. Only other producers' messages in between start a new range.
const maxRanges = 1 << 16

// published answers a POST to messagesPath.
type published struct {
	Recording model.RecordingID `json:"recording"`
	// Count is how many messages the body held. The first Duplicates of them were stored already.
	Count      uint64 `json:"count"`
	Duplicates uint64 `json:"duplicates"`
	// Positions are those of the body's last messages: all of them, but for duplicates so old that
	// their places are no longer remembered.
	Positions ranges `json:"positions"`
	// Next is the number of a named producer's next new message.
	Next *model.Sequence `json:"next,omitempty"`
}

type positionRange struct {
	First model.Position `json:"first"`
	Count uint64         `json:"count"`
}

type ranges []positionRange

func (all ranges) with(more ...positionRange) ranges {
	for _, r := range more {
		if last := len(all) - 1; last >= 0 && all[last].First+model.Position(all[last].Count) == r.First {
			all[last].Count += r.Count
		} else {
			all = append(all, r)
		}
	}
	return all
}

func (all ranges) count() (total uint64) {
	for _, r := range all {
		total += r.Count
	}
	return total
}

// withoutLast drops positions from the end.
func (all ranges) withoutLast(count uint64) ranges {
	for last := len(all) - 1; last >= 0 && count > 0; last-- {
		dropped := min(count, all[last].Count)
		if all[last].Count, count = all[last].Count-dropped, count-dropped; all[last].Count == 0 {
			all = all[:last]
		}
	}
	return all
}

// upload is one POST to messagesPath.
type upload struct {
	published
	publisher *client.Publisher
	overlap   uint64        // how many numbers from the request's first on were stored before it
	stored    *resume.Check // compares the body with those
	earlier   ranges        // where the last of those lie
	fresh     ranges        // the publisher's until it is closed
	scattered atomic.Bool
}

func (g *gateway) publish(w http.ResponseWriter, r *http.Request) error {
	body := newUploadBody(w, r, g.wideWindows)
	defer body.close()
	p := parseMessagesRequest(r)
	first := p.number("first")
	switch encoding := r.Header.Get("Content-Encoding"); {
	case p.Has("producer") != (first != nil) || p.Has("producer") && p.Get("producer") == "":
		p.refuse("producer and first go together: give a name, and the number of the body's first message, counting from 0")
	case encoding != "" && !strings.EqualFold(encoding, "identity"):
		p.refuse("the body is encoded as %q; send it as it is", encoding)
	case strings.HasPrefix(strings.ToLower(r.Header.Get("Content-Type")), "multipart/"):
		p.refuse("the body is a form; send the messages alone, as curl's --data-binary does")
	}
	if p.err != nil {
		return p.err
	}
	release, ok := g.uploads.Take(admission.Host(r.RemoteAddr))
	if !ok {
		w.Header().Set("Connection", "close") // or the refusal would wait for the body
		return fault.New(fault.Limit, "%s is taking %d requests to publish, which is its limit; put more messages in each", g.config.Name, maxUploads)
	}
	defer release()
	// The gateway's client calls as this member, which passes the caller's name on for the log.
	u, err := g.openUpload(transport.WithHeader(r.Context(), onBehalfOf(originOf(r.Context()).Caller)), p, first)
	if err != nil {
		return err
	}
	defer u.stored.Close()
	body.flush = func() error { return u.publisher.Flush(r.Context()) }
	if err = u.copyFrom(r.Context(), body, p.format); errors.Is(err, fault.Unavailable) {
		w.Header().Set("Connection", "close") // likewise
	}
	// What became of the earlier messages matters more than what was wrong with a later one.
	if unsettled := u.publisher.Close(r.Context()); unsettled != nil {
		err = unsettled
	}
	if err != nil {
		stored := u.Duplicates + u.fresh.count()
		if u.stored.Conclusive() != nil {
			stored = 0 // other messages may have had those numbers
		}
		w.Header().Set("Tapedeck-Stored", fmt.Sprint(stored))
		return fmt.Errorf("%w (messages stored from the start of the body: %d)", err, stored)
	}
	u.Positions = ranges{}.with(u.earlier.withoutLast(u.overlap - u.Duplicates)...).with(u.fresh...)
	if first != nil {
		u.Next = new(u.publisher.Next())
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(u.published) // the caller has gone, and will retry
	return nil
}

// openUpload claims the producer's name, which fences an earlier try that is still on its way.
func (g *gateway) openUpload(ctx context.Context, p messagesRequest, first *uint64) (*upload, error) {
	c, err := g.client()
	if err != nil {
		return nil, err
	}
	recording, err := c.Find(ctx, p.name)
	if err != nil {
		return nil, err
	}
	u := &upload{published: published{Recording: recording.ID}}
	name := p.Get("producer")
	u.publisher, err = c.Publisher(ctx, u.Recording, client.PublisherOptions{Name: name, OnAck: func(first model.Position, count int) {
		u.fresh = u.fresh.with(positionRange{first, uint64(count)})
		u.scattered.Store(len(u.fresh) > maxRanges)
	}})
	if err != nil || first == nil {
		return u, err
	}
	from, next := model.Sequence(*first), u.publisher.Next()
	if from > next {
		err = fault.New(fault.Conflict, "first=%d would leave a gap: the next number of producer %q is %d; send from there", from, name, next)
	} else if u.overlap = uint64(next - from); u.overlap > 0 {
		u.earlier, err = askLeader[ranges](ctx, g.member, storedPath, storedQuery{u.Recording, name, from, next})
	}
	if err != nil {
		_ = u.publisher.Close(ctx) // it has sent nothing
		return nil, err
	}
	var lies model.Position
	if u.overlap > 0 && u.earlier.count() == u.overlap {
		lies = u.earlier[0].First // which spares a search of the whole recording
	}
	u.stored = resume.NewCheck(resume.NewReader(c, u.Recording, name, lies), from)
	return u, nil
}

func (u *upload) copyFrom(ctx context.Context, body *uploadBody, f format.Format) error {
	in := format.NewMetered(body, f, u.publisher.MaxMessageSize(), body.hold)
	for ; !u.scattered.Load(); u.Count++ {
		if body.holding {
			in.Forget()
			if err := body.settle(); err != nil {
				return err
			}
		}
		message, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return u.stored.Conclusive()
		case err != nil:
			return fault.From(err, fault.Invalid)
		case u.Count < u.overlap:
			if err := u.stored.Skip(ctx, message); err != nil {
				return err
			}
			u.Duplicates++
		default:
			if err := u.stored.Conclusive(); err != nil {
				return err
			}
			if _, err := u.publisher.PublishAsync(ctx, message); err != nil {
				return err
			}
		}
	}
	return fault.New(fault.TooLarge, "the messages lie in over %d ranges of positions, too many for one answer; send the rest in another request", maxRanges)
}

type storedQuery struct {
	Recording catalog.RecordingID `json:"recording"`
	Producer  string              `json:"producer"`
	From      batch.Sequence      `json:"from"`
	Until     batch.Sequence      `json:"until"`
}

// findStored returns where a producer's numbers lie, from Until back as far as the log remembers.
func (e *epoch) findStored(r *http.Request, query storedQuery) (found ranges, err error) {
	recording, err := e.usable(r.Context(), query.Recording)
	if err != nil {
		return nil, err
	}
	s, err := e.plane.Replica(recording.ID)
	if err != nil {
		return nil, err
	}
	for until := query.Until; until > query.From; {
		// The log finds a stretch of numbers only if their positions follow each other too.
		find := func(count int) (batch.Position, bool) {
			h := batch.Header{Producer: recording.Claims[query.Producer].Producer, Sequence: until - batch.Sequence(count), Count: count}
			first, stored, _ := s.Log().FindResent(h, 0)
			return first, stored
		}
		count := sort.Search(int(until-query.From), func(n int) bool {
			_, stored := find(n + 1)
			return !stored
		})
		first, stored := find(count)
		if count == 0 || !stored {
			break
		}
		found, until = append(ranges{{first, uint64(count)}}, found...), until-batch.Sequence(count)
	}
	return found, nil
}
