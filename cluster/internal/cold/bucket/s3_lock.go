package bucket

import (
	"context"
	"time"

	"github.com/minio/minio-go/v7"
)

// isLocked asks why a version could not be deleted. Servers refuse for a lock just as they do for a lack of rights.
func (s *s3) isLocked(ctx context.Context, key, version string) bool {
	if version == "" {
		return false // only a bucket with versions has locks
	}
	_, until, err := s.core.GetObjectRetention(ctx, s.name, s.root+key, version)
	if err == nil && until != nil && until.After(time.Now()) {
		return true
	}
	hold, err := s.core.GetObjectLegalHold(ctx, s.name, s.root+key, minio.GetObjectLegalHoldOptions{VersionID: version})
	return err == nil && hold != nil && *hold == minio.LegalHoldEnabled
}
