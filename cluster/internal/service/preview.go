package service

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// PreviewQuery asks for the newest messages of a channel or a recording.
type PreviewQuery struct {
	Name client.Name
	Last uint64
}

// Preview returns the beginnings of the newest messages, oldest first. Its answer is small however large they
// are, which is what a browser needs. Any member answers.
func (s *Service) Preview(ctx context.Context, caller Caller, query PreviewQuery) ([]api.Preview, error) {
	if query.Last > api.MaxPreviews {
		return nil, fault.New(fault.Invalid,
			"a preview has up to %d messages; ask for fewer, or replay them", api.MaxPreviews)
	}
	reader, err := s.OpenReader(ctx, caller, query.Name, client.ReplayOptions{Last: &query.Last})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	previews := []api.Preview{}
	for message, err := range reader.Messages(ctx) {
		if err != nil {
			return nil, fault.From(err, fault.Unavailable)
		}
		head := message.Data[:min(len(message.Data), api.MaxPreviewSize)]
		previews = append(previews, api.Preview{
			Position: message.Position,
			Time:     message.Time.UTC(),
			Producer: message.Producer,
			Size:     len(message.Data),
			Head:     append([]byte{}, head...),
		})
	}
	return previews, nil
}
