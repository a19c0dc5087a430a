create table readings (
  machine text not null,
  tag text not null,
  value numeric,
  unit text not null,
  quality text not null,
  read_at timestamptz not null,
  delay_s numeric not null
);
