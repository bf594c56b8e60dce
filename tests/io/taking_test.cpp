// What a model does when its file is damaged or changed, and when threads meet in it.

#include <algorithm>
#include <thread>

#include "files_fixture.hpp"

namespace oarlock::test {
namespace {

void write_over(const std::string& path, const std::string& contents) { std::ofstream(path) << contents; }

TEST_F(Files, WhatWasTakenIsSafeFromTheFileAndTheRestIsRefused) {
  const Tensor other = random_tensor(DType::f32, {37, 70}, 2);
  const PackedWeight other_packed = pack(other);
  save(other_path, {{"w", other_packed}, {"t", other}, {"late w", other_packed}, {"late t", other}});
  for (const std::string& contents : {contents_of(other_path), std::string()}) {
    save(path, {{"w", packed}, {"t", matrix}, {"late w", packed}, {"late t", matrix}});
    const Model model = load(path), whole = load(path, {.map = false}),
                verified = load(path, {.verify = true});
    const PackedWeight weight = model.weight("w");
    const ConstView tensor = model.tensor("t");
    write_over(path, contents);

    EXPECT_TRUE(same_bits(unpacked(weight), matrix));
    EXPECT_TRUE(same_bits(tensor, matrix));
    for (const char* name : {"w", "t"}) EXPECT_TRUE(same_bits(model.read(name), matrix));
    for (const char* name : {"late w", "late t"}) {
      EXPECT_TRUE(same_bits(whole.read(name), matrix));
      EXPECT_TRUE(same_bits(verified.read(name), matrix));
    }
    const auto refuses_as_changed = [](const std::function<void()>& call) {
      return refuses(ErrorCode::bad_file, "since it was opened", call);
    };
    if (contents.empty()) {
      EXPECT_TRUE(refuses_as_changed([&] { model.weight("late w"); }));
      EXPECT_TRUE(refuses_as_changed([&] { model.entry("late t").bytes.data(); }));
    }
    // Within one tick of a coarse clock, it is the checksum that tells.
    EXPECT_TRUE(refuses(ErrorCode::bad_file, path, [&] { model.tensor("late t"); }));
    EXPECT_TRUE(refuses(ErrorCode::bad_file, path, [&] { model.read("late w"); }));
    EXPECT_TRUE(refuses(ErrorCode::bad_file, path, [&] { pack_model(model, folder / "out", {}); }));
  }
}

TEST_F(Files, ADamagedTensorIsRefusedHoweverItIsLoaded) {
  save(path, {{"w", packed}, {"t", matrix}});
  std::string contents = contents_of(path);
  write_over(path, contents.replace(contents.size() - 500, 100, 100, '\0'));
  for (const std::optional<bool> map : {std::optional<bool>(), {true}, {false}}) {
    const Model model = load(path, {.map = map});
    EXPECT_TRUE(same_bits(unpacked(model.weight("w")), matrix));
    EXPECT_TRUE(refuses(ErrorCode::bad_file, "\"t\" is damaged", [&] { model.tensor("t"); }));
    EXPECT_TRUE(refuses(ErrorCode::bad_file, "\"t\" is damaged", [&] { model.read("t"); }));
    EXPECT_TRUE(
        refuses(ErrorCode::bad_file, "is damaged", [&] { load(path, {.map = map, .verify = true}); }));
  }
}

TEST_F(Files, EveryChangedByteOfTheHeaderIsRefused) {
  const PackedWeight narrow = pack(matrix, {Storage::int4});
  save(path, {{"w", narrow}, {"t", matrix}}, {{"note", "words"}});
  const std::string whole = contents_of(path);
  const std::size_t end = whole.find("]}}") + 3;
  for (std::size_t at = 8; at < end; ++at) {
    for (const int bit : {1, 2}) {
      std::string damaged = whole;
      damaged[at] = static_cast<char>(damaged[at] ^ bit);
      write_over(path, damaged);
      ASSERT_THROW(load(path), Error) << damaged.substr(8, end - 8);
    }
  }
}

TEST_F(Files, RawBytesAreThoseOfTheFile) {
  save(path, {{"t", matrix}});
  const Model model = load(path);
  const std::span<const std::byte> bytes = model.entry("t").bytes;
  EXPECT_TRUE(std::ranges::equal(bytes, std::as_bytes(std::span(matrix.data<float>(), 37 * 70))));
  EXPECT_TRUE(std::ranges::equal(model.files(), std::array{path}));
}

TEST_F(Files, ThreadsThatTakeOneTensorGetTheSameMemory) {
  const Tensor large = random_tensor(DType::f32, {1000, 1000}, 3);
  save(path, {{"t", large}});
  const Model model = load(path);
  std::array<ConstView, 4> views;
  {
    std::vector<std::jthread> threads;
    threads.reserve(views.size());
    for (ConstView& view : views) threads.emplace_back([&] { view = model.tensor("t"); });
  }
  for (const ConstView& view : views) EXPECT_EQ(view.data(), views[0].data());
  EXPECT_TRUE(same_bits(views[0], large));
}

}  // namespace
}  // namespace oarlock::test
