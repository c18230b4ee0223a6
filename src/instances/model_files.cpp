#include "instances/model_files.hpp"

namespace costate {

template Model<float> load_model(const std::filesystem::path&);
template Model<double> load_model(const std::filesystem::path&);
template void save_model(const std::filesystem::path&, const Model<float>&);
template void save_model(const std::filesystem::path&, const Model<double>&);
template Flow<float> import_ffjord(const std::filesystem::path&, LayerType, Activation);
template Flow<double> import_ffjord(const std::filesystem::path&, LayerType, Activation);

}  // namespace costate
