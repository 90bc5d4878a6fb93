package cluster

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/backup"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

// openColdStore returns nil if the member has none. It asks nothing of the store, so a member starts without it.
func (c Config) openColdStore() (bucket.Bucket, error) {
	if c.Env.Bucket != nil || c.ColdStore == "" {
		return c.Env.Bucket, nil
	}
	opened, err := bucket.Open(c.ColdStore, bucket.Options{InstanceRole: c.ColdStoreRole})
	if err != nil {
		return nil, fmt.Errorf("cold_store: %w", err)
	}
	return opened, nil
}

func (c Config) checkColdStore() error {
	switch {
	case c.BackupEvery < 10*time.Millisecond || c.BackupGrace < 10*time.Millisecond:
		return invalid("backup_every and backup_grace must each be at least 10ms")
	case c.BackupRate < 0:
		return invalid("backup_rate cannot be negative")
	case c.ColdStoreRole && !strings.HasPrefix(c.ColdStore, "s3:"):
		return invalid("cold_store_role is for a cold_store that begins with s3://")
	}
	return nil
}

func (m *member) buildBackup() {
	config := m.config
	m.backup = &backup.Keeper{
		Self: m.self, Calls: m.calls, Store: m.store, Plane: m.plane, Clock: m.clock, IDs: config.Env.ids(), Log: m.log,
		Bucket: m.bucket,

		Settings: backup.Settings{
			URL:   cmp.Or(config.ColdStore, "the test's bucket"),
			Every: config.BackupEvery,
			Grace: config.BackupGrace,
			Rate:  config.BackupRate,
		},
	}
	m.calls.Upload.Answer = m.backup.AnswerUpload
	m.calls.SeeStore.Answer = m.backup.AnswerSeeStore
}
